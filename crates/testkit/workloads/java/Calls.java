// Spins under calls of many kinds, and writes its own stack trace to `truth`.
import java.io.PrintWriter;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.Collections;
import java.util.function.IntConsumer;

public class Calls {
  static long sum;
  static boolean hasTold;

  static void tell() {
    hasTold = true;
    StackTraceElement[] trace = new Throwable().getStackTrace();
    try (PrintWriter truth = new PrintWriter("truth")) {
      for (int at = trace.length - 1; at > 1; at--) {
        String name = trace[at].getClassName().replaceAll("/.*|(?<=\\$\\$Lambda)\\$.*", "");
        // JDK 8 makes up lines from a million for the frames that it hides.
        int line = trace[at].getLineNumber() < 1_000_000 ? trace[at].getLineNumber() : -1;
        truth.println(name + "." + trace[at].getMethodName() + " " + line);
      }
    } catch (java.io.IOException error) {
      throw new IllegalStateException(error);
    }
  }

  static void spin() {
    if (!hasTold) tell();
    for (int i = 0; i < 2_000; i++) sum = sum * 31 + (sum >>> 7) + i;
  }

  static synchronized void descend(int depth) {
    if (depth == 0) spin();
    else descend(depth - 1);
  }

  // calls.c calls this back.
  static void calledBack() {
    IntConsumer lambda = depth -> descend(depth);
    for (int i = 0; i < 20; i++)
      Collections.singletonList(DEPTH).forEach(lambda::accept);
  }

  static native void throughC();

  static final int DEPTH = Integer.getInteger("depth", 3);

  public static void main(String[] arguments) throws Exception {
    System.load(new java.io.File("libcalls.so").getAbsolutePath());
    ThreadMXBean clock = ManagementFactory.getThreadMXBean();
    Thread.sleep(Integer.getInteger("pause", 0));
    long end = clock.getCurrentThreadCpuTime() + 1_000_000L * Integer.getInteger("millis", 700);
    while (clock.getCurrentThreadCpuTime() < end) throughC();
  }
}
