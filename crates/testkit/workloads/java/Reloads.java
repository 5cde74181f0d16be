// Loads and unloads classes that differ only in their names, so that they take each other's memory.
// `even` runs only those with an even number, and `odd` the others.
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;

public class Reloads extends ClassLoader {
  public static class Twin000 implements Runnable {
    long sum;

    long spin() {
      for (int i = 0; i < 500; i++) sum = sum * 31 + i;
      return sum;
    }

    public void run() {
      ThreadMXBean clock = ManagementFactory.getThreadMXBean();
      long end = clock.getCurrentThreadCpuTime() + 8_000_000;
      while (clock.getCurrentThreadCpuTime() < end) spin();
    }
  }

  static void even(Runnable twin) { twin.run(); }

  static void odd(Runnable twin) { twin.run(); }

  public static void main(String[] arguments) throws Exception {
    byte[] file = Files.readAllBytes(Paths.get("Reloads$Twin000.class"));
    String model = new String(file, StandardCharsets.ISO_8859_1);
    for (int number = 100; number < 180; number++) {
      file = model.replace("Twin000", "Twin" + number).getBytes(StandardCharsets.ISO_8859_1);
      Class<?> twin = new Reloads().defineClass(null, file, 0, file.length);
      if (number % 2 == 0) even((Runnable) twin.getConstructor().newInstance());
      else odd((Runnable) twin.getConstructor().newInstance());
      twin = null;
      System.gc();
    }
  }
}
