<?php
// Connects with each PHP client, takes a lock named after it, and prints what SET answered.
// Usage: php_clients.php URL

// Predis 1.1 predates PHP 8.
error_reporting(E_ALL & ~E_DEPRECATED);
require 'Predis/autoload.php';

$url = parse_url($argv[1]);

// The second turn takes the first one's connection from the pool, and checks it with ECHO.
foreach (['phpredis', 'phpredis-pooled'] as $name) {
    $redis = new Redis();
    $redis->pconnect($url['host'], $url['port']);
    if (isset($url['pass'])) {
        $redis->auth($url['pass']);
    }
    $redis->select((int) substr($url['path'], 1));
    echo $name, $redis->set($name, 'owner', ['nx', 'px' => 600000]) ? " OK\n" : " refused\n";
    unset($redis);
}

echo 'predis ', (new Predis\Client($argv[1]))->set('predis', 'owner', 'PX', 600000, 'NX'), "\n";
