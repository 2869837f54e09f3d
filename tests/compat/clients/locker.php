<?php
// PHP's clients, behind the steps that remote.py describes. Each step connects anew, as each
// request to a PHP program does.

// Predis 1.1 predates PHP 8.
error_reporting(E_ALL & ~E_DEPRECATED);
require 'Predis/autoload.php';

const TTL = 600;
[, $library, $mode] = $argv;
$ports = array_map('intval', array_slice($argv, 3));
$password = getenv('LOCK_PASSWORD') ?: null;
$script = getenv('RELEASE_SCRIPT');

/** phpredis leaves it to the program to go through the sentinels. */
function leader(array $ports): array
{
    foreach ($ports as $port) {
        try {
            return (new RedisSentinel('127.0.0.1', $port, 2))->getMasterAddrByName('leasehold');
        } catch (RedisException) {
            continue;
        }
    }
    throw new RedisException('no sentinel answers');
}

function phpredis(string $step, string $name): bool
{
    global $mode, $ports, $password, $script;
    if ($mode === 'cluster') {
        $seeds = array_map(fn ($port) => "127.0.0.1:$port", $ports);
        $client = new RedisCluster(null, $seeds, 2, 2, false, $password);
    } else {
        [$host, $port] = $mode === 'sentinel' ? leader($ports) : ['127.0.0.1', $ports[0]];
        $client = new Redis();
        $client->connect($host, (int) $port, 2);
        if ($password) {
            $client->auth($password);
        }
    }
    return $step === 'take'
        ? $client->set($name, 'me', ['nx', 'ex' => TTL])
        : $client->eval($script, [$name, 'me'], 1);
}

function predis(string $step, string $name): bool
{
    global $mode, $ports, $password, $script;
    $nodes = array_map(fn ($port) => "tcp://127.0.0.1:$port", $ports);
    $login = ['parameters' => ['password' => $password]];
    $client = match ($mode) {
        'plain' => new Predis\Client($nodes[0], $login),
        'sentinel' => new Predis\Client($nodes, ['replication' => 'sentinel', 'service' => 'leasehold'] + $login),
        'cluster' => new Predis\Client($nodes, ['cluster' => 'redis'] + $login),
    };
    return (bool) ($step === 'take'
        ? $client->set($name, 'me', 'EX', TTL, 'NX')
        : $client->eval($script, 1, $name, 'me'));
}

while ($line = fgets(STDIN)) {
    try {
        echo json_encode(strtolower($library)(...explode(' ', trim($line)))), "\n";
    } catch (Exception $error) {
        echo json_encode($error->getMessage()), "\n";
    }
}
