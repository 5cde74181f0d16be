// Has a recursion compiled, and then sleeps 21 calls deep in it.
public class Parked {
  static int nap;

  static long descend(int left) throws Exception {
    if (left > 0) return descend(left - 1) + 1;
    Thread.sleep(nap);
    return 1;
  }

  public static void main(String[] arguments) throws Exception {
    for (int i = 0; i < 2000; i++) descend(20);
    nap = 600_000;
    System.out.println("ready");
    descend(20);
  }
}
