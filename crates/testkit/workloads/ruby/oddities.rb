# oddities.rb NAME MS runs the method with that name. MS is how much CPU time it may spend.
require_relative "backtrace"

MS = ARGV[1].to_f
LANES = 7
LANES.times { |lane| eval "def lane_#{lane}(made) = made.run + made.new.run" }

# Makes classes that differ only in their names, and lets each take the memory of those before it.
# A class's number is in its name, its method's name and its file, and says which lane calls it.
def churn
  finish = now + MS
  (1000..).each do |number|
    eval <<~RUBY, TOPLEVEL_BINDING, "made_#{number}.rb"
      class Made#{number}
        def self.run = new.work_#{number}
        def run = work_#{number}
        def work_#{number} = [1].sum { spin(0.5); 1 }
      end
    RUBY
    send("lane_#{number % LANES}", Object.send(:remove_const, "Made#{number}"))
    number % 16 == 0 ? GC.compact : GC.start(full_mark: false, immediate_sweep: false)
    break if now > finish
  end
end

def in_child = spin(MS)
def forks = Thread.new { Process.wait(fork { in_child }) }.join

def in_ractor(milliseconds) = spin(milliseconds)

def ractors
  Warning[:experimental] = false
  Array.new(2) { Ractor.new(MS) { |milliseconds| in_ractor(milliseconds) } }.each do |ractor|
    ractor.respond_to?(:value) ? ractor.value : ractor.take
  end
end

# No Ruby code runs in these threads.
def sums_in_c
  text = "x" * 4_000_000
  used = -> { Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID, :float_millisecond) }
  finish = used.call + MS
  while used.call < finish
    Thread.new(text, &:sum).join
    Thread.new(&text.method(:sum)).join
  end
end

def sleeps_in_c
  pipe = IO.pipe
  threads = [Thread.new(&method(:sleep)), Thread.new(pipe.first, &:read)]
  Thread.pass until threads.all?(&:stop?)
  ready
  sleep
end

def deep(depth = 3000) = depth.zero? ? spin(MS) : deep(depth - 1)

def allocates
  KEPT << "x" * 1_000_000 while KEPT.size < 40
end
KEPT = []

# From here on, every stack passes through a JIT's code and begins in a fiber.
def steady
  50.times { forever(false) }
  Fiber.new { forever(true) }.resume
end

def forever(is_time)
  ready if is_time
  burn(1) while is_time
end

send(ARGV[0])
