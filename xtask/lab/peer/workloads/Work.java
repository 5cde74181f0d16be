// For each line `NAME MILLISECONDS`, spins for that long in a thread of that name, and then answers.
import java.io.BufferedReader;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.HashMap;

public class Work {
  static final ThreadMXBean CLOCK = ManagementFactory.getThreadMXBean();
  static final HashMap<String, Integer> SEEN = new HashMap<>();

  // The JVM does not tell the kernel of a new name for its main thread.
  static void rename(String name) throws IOException {
    Thread.currentThread().setName(name);
    try (FileOutputStream comm = new FileOutputStream("/proc/thread-self/comm")) {
      comm.write(name.getBytes());
    }
  }

  static void count() {
    for (int i = 0; i < 1000; i++) SEEN.put(Integer.toString(i), i);
  }

  static void spin(String name, long milliseconds) throws IOException {
    rename(name);
    long end = CLOCK.getCurrentThreadCpuTime() + 1_000_000 * milliseconds;
    while (CLOCK.getCurrentThreadCpuTime() < end) count();
    rename("waiting");
  }

  static void inner(String[] words) throws IOException {
    spin(words[0], Long.parseLong(words[1]));
  }

  static void outer(String line) throws IOException {
    inner(line.split(" "));
  }

  public static void main(String[] arguments) throws IOException {
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      outer(line);
      System.out.println("done");
    }
  }
}
