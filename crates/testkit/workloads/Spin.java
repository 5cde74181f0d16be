// Spends a second in a method that HotSpot compiles, under two that it interprets.
public class Spin {
  static volatile long sum;

  static void spin() {
    for (long end = System.nanoTime() + 1_000_000_000; System.nanoTime() < end;)
      for (int i = 0; i < 100_000; i++) sum += i;
  }

  static void outer() { spin(); }

  public static void main(String[] arguments) { outer(); }
}
