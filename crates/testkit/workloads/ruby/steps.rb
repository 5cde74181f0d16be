# Goes round a short chain of calls for ever, once something is written to the pipe `go`.
require_relative "backtrace"

ONE = [1].freeze
$tells = true

def first = ($tells && tell; 1)
def second(_optional = 2) = ($tells && tell; 2)
def siblings = first + ONE.sum { second } + second(1)
def returns = ONE.any? { $tells && tell; return siblings }
def in_hash = ($tells && tell; { key: returns })
def splatted(*, key:) = ($tells && tell; in_hash)
def forwards(*all, **named) = ($tells && tell; splatted(*all, **named))

FIBER = Fiber.new { Fiber.yield(first) while true }

def round
  $tells && tell
  forwards(*ONE, key: 1)
  FIBER.resume
end

GC.disable
count, go = 0, File.open("go", "r+")
while true
  round
  next unless (count += 1) == 100 || count == 200

  $tells = false
  ready && go.sysread(1) if count == 200
end
