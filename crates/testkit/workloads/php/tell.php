<?php
// Adds PHP's own backtrace of the caller to the file `traces`, root first, as unspool shows frames.
function tell() {
    $frames = [];
    $place = [];
    foreach ([...debug_backtrace(), ['function' => '{main}']] as $call) {
        $class = explode("\0", $call['class'] ?? '')[0] . ($call['type'] ?? '');
        $frames[] = $class . $call['function'] . ($place ? " ($place[0]:$place[1])" : '');
        $place = isset($call['file']) ? [$call['file'], $call['line']] : [];
    }
    $trace = implode(';', array_reverse(array_slice($frames, 1)));
    file_put_contents(getenv('PWD') . '/traces', "$trace\n", FILE_APPEND);
}
