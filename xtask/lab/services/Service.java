import java.io.FileOutputStream;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

/** A service that does a round of work for each line of its input. See xtask/src/lab/services.rs. */
final class Service {
    private static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    private static volatile int step;

    private static long burn() {
        long start = THREADS.getCurrentThreadCpuTime();
        long spent;
        while ((spent = THREADS.getCurrentThreadCpuTime() - start) < 250_000_000) {
            for (int count = 0; count < 10_000; count++) {
                step = count;
            }
        }
        return spent;
    }

    private static long nap() throws InterruptedException {
        long start = System.nanoTime();
        Thread.sleep(1200);
        return System.nanoTime() - start;
    }

    private static int save(FileOutputStream file) throws IOException {
        int count = 0;
        for (; count < 10; count++) {
            file.getFD().sync();
        }
        return count;
    }

    private static void serve(FileOutputStream file) throws IOException, InterruptedException {
        System.out.println(burn() + " " + nap() + " " + save(file));
    }

    public static void main(String[] arguments) throws IOException, InterruptedException {
        try (FileOutputStream file = new FileOutputStream("java.data")) {
            System.out.println("ready");
            while (System.in.read() >= 0) {
                serve(file);
            }
        }
    }
}
