// Goes round one chain of calls for ever, in which method N calls only method N + 1. The tests have
// HotSpot interpret those whose names start with `i`, and compile the rest.
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;

public class Steps {
  interface Link { long c3(int round); }

  static class A implements Link {
    public long c3(int round) { return i4(round, 1, 2, 3, 4, 5, 6, 7, 8) + 1; }
    long i6(int round) { return i7(round) + 1; }
  }

  static class B extends A {
    public long c3(int round) { return i4(round, 1, 2, 3, 4, 5, 6, 7, 8) + 2; }
    long i6(int round) { return i7(round) + 2; }
  }

  static class C extends A {
    public long c3(int round) { return i4(round, 1, 2, 3, 4, 5, 6, 7, 8) + 3; }
    long i6(int round) { return i7(round) + 3; }
  }

  static final Link[] LINKS = {new A(), new B(), new C()};
  static final Object[] OBJECTS = new Object[40];
  static final byte[] BYTES = new byte[200];
  static final RuntimeException ERROR = new IllegalStateException();
  static final MethodHandle[] HANDLE = new MethodHandle[1];
  static Object kept;

  static long i1(int round) { return c2(round) + 1; }

  static long c2(int round) { return LINKS[round % 3].c3(round) + 1; }

  static long i4(int round, long a, long b, long c, long d, long e, long f, long g, long h) {
    return c5(round, a, b, c, d, e, f, g, h) + (long) Math.sin(round);
  }

  static long c5(int round, long a, long b, long c, long d, long e, long f, long g, long h) {
    return ((A) LINKS[round % 3]).i6(round) + a + b + c + d + e + f + g + h;
  }

  static synchronized long i7(int round) {
    try {
      return (long) HANDLE[0].invokeExact(round) + Runtime.getRuntime().freeMemory();
    } catch (Throwable error) {
      return 0;
    }
  }

  static synchronized long c8(int round) {
    System.arraycopy(BYTES, 0, BYTES, 3, 100 + round % 64);
    System.arraycopy(OBJECTS, 0, OBJECTS, 1, 20 + round % 16);
    kept = OBJECTS[round % 40] = new long[round % 3 + 1][2];
    return c9(round) + System.nanoTime() + (long) Math.log(round) + Runtime.getRuntime().freeMemory();
  }

  static long c9(int round) {
    if (round % 3 == 0) throw ERROR;
    return kept instanceof Comparable ? 1 : 2;
  }

  public static void main(String[] arguments) throws Exception {
    MethodType type = MethodType.methodType(long.class, int.class);
    HANDLE[0] = MethodHandles.lookup().findStatic(Steps.class, "c8", type);
    for (int round = 0; ; round = round % 1_000_000 + 1) {
      i1(round);
      if (round == 30_000 && arguments != null) {
        arguments = null;
        System.out.println("ready");
      }
    }
  }
}
