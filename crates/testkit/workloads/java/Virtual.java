// Spins in a virtual thread, first with all its frames on the stack, and then after it has parked.
public class Virtual {
  static long sum;

  static void spin() {
    for (int round = 0; round < 30_000; round++)
      for (int i = 0; i < 10_000; i++) sum = sum * 31 + (sum >>> 7) + i;
  }

  static void fresh() { spin(); }

  static void resumed() {
    Thread.yield();
    spin();
  }

  static void descend(int depth) {
    if (depth > 0) {
      descend(depth - 1);
      return;
    }
    fresh();
    resumed();
  }

  public static void main(String[] arguments) throws Exception {
    // By reflection, so that any javac can compile this.
    Runnable work = () -> descend(200);
    ((Thread) Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, work)).join();
  }
}
