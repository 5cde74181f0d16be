<?php
// Warms up, waits for the pipe `go` to be opened, makes each kind of call once more, and calls `usleep`.
require __DIR__ . '/tell.php';

function leaf($x = 0) {
    if ($GLOBALS['tells']) tell();
    return $x + 1;
}

class Thing {
    function __call($name, $arguments) {
        return leaf();
    }

    function __destruct() {
        leaf();
    }

    static function make($x) {
        $thing = new self;
        $thing->missing();
        return leaf($x);
    }
}

function inner() {
    while (true) yield leaf();
}

function outer() {
    yield from inner();
}

// Each resumes the same generator, which still points at the other.
function first($generator) {
    $generator->next();
}

function second($generator, $padding = 0) {
    $generator->next();
}

function deeper($generator) {
    second($generator);
}

function calls($generator, $fiber, $subject) {
    max(leaf(),
        abs(Thing::make(
            leaf())));
    array_map(fn($x) => leaf($x), [1]);
    first($generator);
    deeper($generator);
    $fiber->resume();
    return preg_match('/^(\w+ )*?\d/', $subject);
}

$tells = false;
$generator = outer();
$generator->current();
$fiber = new Fiber(function () {
    while (true) leaf(Fiber::suspend());
});
$fiber->start();
for ($round = 0; $round <= 3000; $round++) {
    $tells = $round == 0;
    // The last rounds have another type, so they leave a trace, and no new one is made for that.
    if ($round == 1000) ini_set('opcache.jit_hot_side_exit', 0);
    if ($round == 3000) {
        file_put_contents('php://stdout', "ready\n");
        $go = fopen('go', 'r');
    }
    calls($generator, $fiber, $round < 1000 ? 'a b 1' : 1);
}
usleep(0);
