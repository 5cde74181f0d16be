<?php
// Starts the php-fpm whose command line follows, and has it serve pages that differ only in their
// names and lines. Page N has the class PageN in pageN.php, whose method is on line N.
const PAGES = 24;

function record($type, $body) {
    return pack('CCnnxx', 1, $type, 1, strlen($body)) . $body;
}

function request($file) {
    $parameters = '';
    foreach (['SCRIPT_FILENAME' => $file, 'REQUEST_METHOD' => 'GET'] as $name => $value) {
        $parameters .= pack('NN', strlen($name) | 1 << 31, strlen($value) | 1 << 31) . $name . $value;
    }
    for ($tries = 0; !$socket = @stream_socket_client('unix://fpm.socket'); $tries++) {
        $tries < 6000 ? usleep(10000) : throw new Exception('php-fpm does not listen');
    }
    fwrite($socket, record(1, pack('nx6', 1)) . record(4, $parameters) . record(4, '') . record(5, ''));
    return stream_get_contents($socket);
}

$folder = getcwd();
$numbers = range(10, 9 + PAGES);
foreach ($numbers as $n) {
    // One page runs long enough to be named on a busy machine.
    $count = $n == 10 ? 6000000 : 100000;
    $loop = 'for ($i = $x = 0; $i < ' . $count . '; $i++) $x = ($x * 31 + $i) & 0xffff; return $x;';
    $class = "class Page$n { function show$n() { $loop } } echo 'page', (new Page$n)->show$n();";
    file_put_contents("page$n.php", '<?php' . str_repeat("\n", $n - 1) . $class);
}
file_put_contents('fpm.conf', "[global]\nerror_log = $folder/fpm.log\n[pool]\nlisten = $folder/fpm.socket
pm = static\npm.max_children = 2\n");
$server = proc_open([...array_slice($argv, 1), '-R', '-F', '-y', "$folder/fpm.conf"], [], $pipes);
try {
    for ($round = 0; $round < 15; $round++) {
        foreach ($numbers as $n) {
            $answer = request("$folder/page$n.php");
            str_contains($answer, "\r\npage") or throw new Exception($answer);
        }
    }
} finally {
    proc_terminate($server);
    proc_close($server);
}
