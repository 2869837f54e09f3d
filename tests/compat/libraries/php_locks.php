<?php
// PHP's lock libraries, each behind the four steps that test_lock_libraries.py describes.
// Usage: php_locks.php LIBRARY/CLIENT PORT   Reads "STEP MILLISECONDS" lines; answers true or false.

use Illuminate\Cache\RedisStore as LaravelStore;
use Illuminate\Contracts\Redis\LimiterTimeoutException;
use Illuminate\Redis\Limiters\ConcurrencyLimiter;
use Illuminate\Redis\Limiters\DurationLimiter;
use Illuminate\Redis\RedisManager;
use malkusch\lock\mutex\PHPRedisMutex;
use Symfony\Component\Lock;
use Symfony\Component\Semaphore;

// Predis 1.1 predates PHP 8.
error_reporting(E_ALL & ~E_DEPRECATED);
require 'Illuminate/Cache/autoload.php';
require 'Malkusch/Lock/autoload.php';
require 'Predis/autoload.php';
require 'Symfony/Component/Lock/autoload.php';
require 'Symfony/Component/Semaphore/autoload.php';

const NAME = 'job';
const PATIENCE = 30;

/** Whether the action ends well. Any failure but the library's own refusal is passed on. */
function succeeds(callable $action, string $refusal): bool
{
    try {
        $action();
        return true;
    } catch (Exception $error) {
        return $error instanceof $refusal ? false : throw $error;
    }
}

function connect(string $client, int $port): object
{
    return $client === 'predis'
        ? $GLOBALS['predis'] = new Predis\Client("tcp://127.0.0.1:$port")
        : tap(new Redis(), fn ($redis) => $redis->connect('127.0.0.1', $port));
}

function laravel(string $client, int $port): RedisManager
{
    $manager = new RedisManager(null, $client, ['default' => ['host' => '127.0.0.1', 'port' => $port]]);
    if ($client === 'predis') {
        $GLOBALS['predis'] = $manager->connection()->client();
    }
    return $manager;
}

/** Symfony's lock and semaphore have the same methods, but only the lock can wait. */
function symfony(callable $create, string $lost): array
{
    $held = new stdClass();
    return [
        'take' => fn ($ttl) => ($held->lock = $create($ttl))->acquire(),
        'wait' => fn ($ttl) => ($held->lock = $create($ttl))->acquire(true),
        'extend' => fn ($ttl) => succeeds(fn () => $held->lock->refresh($ttl), $lost),
        'release' => fn () => $held->lock->release() === null,
    ];
}

function symfony_lock(string $client, int $port): array
{
    $factory = new Lock\LockFactory(new Lock\Store\RedisStore(connect($client, $port)));
    $create = fn ($ttl) => $factory->createLock(NAME, $ttl, autoRelease: false);
    return symfony($create, Lock\Exception\LockConflictedException::class);
}

function symfony_semaphore(string $client, int $port): array
{
    $factory = new Semaphore\SemaphoreFactory(new Semaphore\Store\RedisStore(connect($client, $port)));
    // Two permits of three, so that a second holder does not fit.
    $create = fn ($ttl) => $factory->createSemaphore(NAME, 3, 2, $ttl, autoRelease: false);
    return symfony($create, Semaphore\Exception\SemaphoreExpiredException::class);
}

function laravel_lock(string $client, int $port): array
{
    $store = new LaravelStore(laravel($client, $port));
    $held = new stdClass();
    return [
        'take' => fn ($ttl) => ($held->lock = $store->lock(NAME, $ttl))->get(),
        'wait' => fn ($ttl) => ($held->lock = $store->lock(NAME, $ttl))->block(PATIENCE),
        'release' => fn () => $held->lock->release(),
    ];
}

/** The limiter holds its slot while a callback runs, so the callback sleeps in a fiber. */
function laravel_funnel(string $client, int $port): array
{
    $connection = laravel($client, $port)->connection();
    $held = new stdClass();
    $enter = function ($ttl, $patience) use ($connection, $held) {
        $limiter = new ConcurrencyLimiter($connection, NAME, 1, $ttl);
        $held->fiber = new Fiber(fn () => $limiter->block($patience, Fiber::suspend(...)));
        return succeeds($held->fiber->start(...), LimiterTimeoutException::class);
    };
    return [
        'take' => fn ($ttl) => $enter($ttl, 0),
        'wait' => fn ($ttl) => $enter($ttl, PATIENCE),
        'release' => fn () => $held->fiber->resume() === null,
    ];
}

function laravel_throttle(string $client, int $port): array
{
    $connection = laravel($client, $port)->connection();
    return ['take' => fn ($ttl) => (new DurationLimiter($connection, NAME, 2, $ttl))->acquire()];
}

/** php-lock's one public method always waits, so the steps call what it calls. */
function php_lock(string $client, int $port): array
{
    $mutex = new class ([connect($client, $port)], NAME, PATIENCE) extends PHPRedisMutex {
        public function steps(): array
        {
            return [
                'take' => fn ($ttl) => $this->acquire('lock_' . NAME, $ttl),
                'wait' => fn () => $this->lock() === null,
                'release' => fn () => $this->release('lock_' . NAME),
            ];
        }
    };
    return $mutex->steps();
}

[$library, $client] = explode('/', $argv[1]);
$steps = strtr($library, '-', '_')($client, (int) $argv[2]);
// Unlike phpredis, Predis fails one command before it dials again.
$steps['reconnect'] = fn () => ($GLOBALS['predis'] ?? null)?->disconnect() === null;
echo "ready\n";
while ([$step, $ms] = fscanf(STDIN, '%s %d')) {
    echo json_encode($steps[$step]($ms / 1000)), "\n";
}
