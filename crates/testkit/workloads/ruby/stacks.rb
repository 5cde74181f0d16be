# Makes every kind of call. Each ends in `rest`, which adds Ruby's own backtrace to expected.txt.
#
#   stacks.rb spin MS   each in turn spends that much CPU time there
#   stacks.rb wait      each sleeps there, in a thread of its own
require_relative "backtrace"

MODE, MS = ARGV[0], ARGV[1].to_f
ARRIVED = Queue.new
$is_warm = false

def settle = MODE == "wait" ? (ARRIVED << 1) && sleep : spin(MS)

def rest
  return 1 unless $is_warm

  tell; settle
  1
end

module Shop
  module Taxed
    def total = super + 1
  end

  module Helpers
    def helped = rest

    module_function

    def shared = rest
  end

  class Cart
    prepend Taxed
    include Helpers
    include Enumerable
    include Comparable
    attr_reader :made

    def self.open = new(true).made
    def initialize(calls = false) = (@made = calls && rest)
    def total = helped
    def each = yield(1)
    def <=>(_other) = rest
    def method_missing(_name) = rest
    def größe = rest
    def a_name_that_is_too_long_to_fit_in_its_own_slot_or_in_a_stamp_of_sixty_four_bytes = rest
    def original = rest
    alias renamed original
    define_method(:defined) { rest }

    class << self
      def nested
        [1].each do
          { a: 1 }.each_pair do
            "x".gsub(/x/) { rest }
          end
        end
      end
    end
  end
end

using(Module.new { refine(String) { def refined = rest } })

def rescued
  raise "no"
rescue RuntimeError
  [1].sum { rest }
end

def ensured
  catch(:out) do
    throw :out
  ensure
    rest
  end
end

def recursive(depth) = depth.zero? ? rest : recursive(depth - 1) + 1
def with_matches = "abc" =~ /b/ && [1].sum { rest }

# Its lines fill more than one block of their table.
eval "def long(x)\n#{"x += x.succ & 1\n" * 300}rest\nx\nend", nil, "generated.rb", 7

CART = Shop::Cart.new
SINGLE = Object.new.tap { |it| def it.alone = rest }
NAMELESS = Class.new { def anonymous = rest }.new
CALLS = [
  -> { Shop::Cart.open },
  -> { Shop::Cart.nested },
  -> { Shop::Helpers.shared },
  -> { CART.total },
  -> { CART < Shop::Cart.allocate },
  -> { CART.sort_by { rest } },
  -> { CART.unknown },
  -> { CART.größe },
  -> { CART.send(Shop::Cart.instance_methods(false).max_by(&:size)) },
  -> { CART.renamed },
  -> { CART.defined },
  -> { CART.instance_eval { helped } },
  -> { CART.method(:helped).call },
  -> { SINGLE.alone },
  -> { NAMELESS.anonymous },
  -> { "".refined },
  -> { rescued },
  -> { ensured },
  -> { with_matches },
  -> { recursive(100) },
  -> { long(1) },
  -> { eval("\n[1].sum { rest }", binding, "template.erb", 40) },
  -> { eval("class Reopened; rest; end", TOPLEVEL_BINDING, "reopened.rb") },
  -> { Fiber.new { recursive(2) }.resume },
  -> { Enumerator.new { |out| out << rest }.next },
  -> { Thread.new { recursive(3) }.join },
].freeze

# A JIT compiles what has been called often.
40.times { CALLS.each(&:call) }
$is_warm = true
if MODE == "wait"
  CALLS.each { |call| Thread.new { call.call }.name = "a name too long for the kernel" }
  SUSPENDED = Fiber.new { [1].sum { tell; Fiber.yield } }.tap(&:resume)
  CALLS.size.times { ARRIVED.pop }
  sleep 0.01 until (Thread.list - [Thread.main]).all?(&:stop?)
  ready
  sleep
end
CALLS.each(&:call)
