# What the workloads share.
EXPECTED = File.open("expected.txt", "w").tap { |file| file.sync = true }

# Adds the caller's backtrace to expected.txt, as a folded stack.
def tell
  places = caller_locations(1).reverse.map { |at| "#{at.label} (#{at.path}:#{at.lineno})" }
  EXPECTED.write("#{places.join(";")}\n")
end

def now = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :float_millisecond)

def burn(x)
  i = 0
  x = (x * 31 + (i += 1)) & 0xffff while i < 2000
  x
end

# Spends this much CPU time, nearly all of it in `burn`.
def spin(milliseconds)
  finish = now + milliseconds
  burn(1) while now < finish
end

def ready = $stdout.syswrite("ready\n")

# On a busy machine, a recorder needs a moment to notice a process, and to read its last names.
sleep 0.2
at_exit { sleep 0.2 }
