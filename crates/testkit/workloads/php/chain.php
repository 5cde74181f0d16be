<?php
// Makes every kind of call, for $MS milliseconds of CPU time. With $WAIT it then sleeps at the deepest.
// Each path ends in `leaf`, which adds PHP's own backtrace to `traces` in the first round.
namespace Shop;

require __DIR__ . '/tell.php';

function park() {
    file_put_contents('php://stdout', "ready\n");
    sleep(600);
}

function leaf($rounds = 1) {
    if ($GLOBALS['is_first']) tell();
    \hrtime(true);
    // Nothing in this loop has the VM store its position, which stays at the call above.
    for ($i = $x = 0; $i < $rounds; $i++) $x = ($x * 31 + $i) & 0xffff; // the loop
    if ($rounds > 1 && $GLOBALS['waits']) park();
    return $x;
}

function descend($depth) {
    if ($depth > 0) return descend($depth - 1) + 1;
    return leaf(8000);
}

trait Greeting {
    function grüße() {
        return (new class { function run() { return descend(3); } })->run();
    }
}

class Base {
    use Greeting;

    static function build() {
        return (new static)->missing();
    }

    function __call($name, $arguments) {
        return $this->absent;
    }

    function __get($name) {
        return \implode(',', [$this]);
    }

    function __toString() {
        return (string) $this->grüße();
    }
}

class Derived extends Base {}

class Guard {
    function __construct(private $next) {}

    function __destruct() {
        ($this->next)();
    }
}

// Its variable is freed after its frame is unlinked, but before its `execute_ex` returns.
function guarded($next) {
    $guard = new Guard($next);
}

function thrower() {
    throw new \Exception;
}

function unwound() {
    try {
        [new Guard('Shop\matched'),
            thrower()];
    } catch (\Exception) {
    }
}

function matched() {
    \preg_replace_callback('/(?:\w+ )+\d$/', fn() => Derived::build(), 'a b c 1');
}

function called_back() {
    \array_map('array_map', ['Shop\guarded'], [['Shop\unwound']]);
}

class Steps implements \IteratorAggregate, \Countable {
    function getIterator(): \Iterator {
        return new class([1]) extends \ArrayIterator {
            function current(): mixed {
                leaf();
                return require __DIR__ . '/included.php';
            }
        };
    }

    function count(): int {
        return leaf();
    }
}

function inner() {
    yield leaf();
    yield from new Steps;
}

function middle() {
    yield from inner();
    leaf();
}

function outer() {
    leaf();
    yield from middle();
}

function consumer() {
    leaf();
    yield;
    foreach (outer() as $_) leaf();
}

function in_fiber() {
    leaf();
    \Fiber::suspend();
    $generator = consumer();
    $generator->current();
    $generator->send(1);
}

function entry() {
    \count(new Steps);
    $fiber = new \Fiber(function () {
        $inner = new \Fiber('Shop\in_fiber');
        $inner->start();
        $inner->resume();
    });
    $fiber->start();
    \array_map(fn() => leaf(), [1, 2]);
}

function milliseconds() {
    $usage = \getrusage();
    return $usage['ru_utime.tv_sec'] * 1000 + $usage['ru_utime.tv_usec'] / 1000;
}

$is_first = true;
$waits = false;
$end = milliseconds() + (int) getenv('MS');
for ($round = 0; $round % 16 != 1 || milliseconds() < $end || $waits = getenv('WAIT'); $round++) {
    entry();
    $is_first = false;
}
