// Parks threads in frames of every sort, and prints `ready`.
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.LockSupport;

public class Parked {
  static final Object LOCK = new Object();
  static volatile long sum;

  interface Action { void run(boolean parks) throws Exception; }

  static class Shape { int sides() { return 0; } }

  // Loading this class deoptimizes the frames that took `sides` for final.
  static class Square extends Shape { int sides() { return 4; } }

  static int descend(int depth, boolean parks) throws Exception {
    if (depth > 0) return descend(depth - 1, parks) + 1;
    Thread.sleep(parks ? 600_000 : 0);
    return 1;
  }

  static void deoptimized(Shape shape, long millis) throws Exception {
    sum += shape.sides();
    Thread.sleep(millis);
    sum += shape.sides();
  }

  static void replacedOnStack() throws Exception {
    for (int i = 0; ; i++) Thread.sleep(i / 3_000 * 600_000L);
  }

  public static void größe() {
    while (true) LockSupport.park();
  }

  static void start(String name, int rounds, Action action) throws Exception {
    for (int i = 0; i < rounds; i++) action.run(false);
    Thread thread = new Thread(() -> {
      try {
        action.run(true);
      } catch (Exception error) {
        throw new IllegalStateException(error);
      }
    }, name);
    thread.start();
    while (thread.getState() == Thread.State.RUNNABLE) Thread.sleep(1);
  }

  public static void main(String[] arguments) throws Exception {
    start("a compiled recursion with a long name", 400, parks -> descend(20, parks));
    start("deoptimized", 3_000, parks -> deoptimized(new Shape(), parks ? 600_000 : 0));
    Class.forName("Parked$Square");
    start("replaced on the stack", 0, parks -> replacedOnStack());
    start("reflected ☕", 0, parks -> Parked.class.getMethod("größe").invoke(null));
    synchronized (LOCK) {
      start("blocked", 0, parks -> { synchronized (LOCK) { sum++; } });
      System.out.println("ready");
      new CountDownLatch(1).await();
    }
  }
}
