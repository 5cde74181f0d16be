<?php
// The part of chain.php that is a file's top level.

return eval('return Shop\called_back();');
