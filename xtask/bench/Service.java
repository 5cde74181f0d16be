// A web server on loopback under its own load. Each request parses and compiles a small class.
import com.sun.net.httpserver.HttpServer;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.security.MessageDigest;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.zip.GZIPOutputStream;
import javax.tools.SimpleJavaFileObject;
import javax.tools.ToolProvider;

public class Service {
  static String source(int methods) {
    return IntStream.range(0, methods)
        .mapToObj(n -> String.format("long m%d(java.util.List<Long> l) { return l.get(%d); }", n, n))
        .collect(Collectors.joining("\n", "class Made {", "}"));
  }

  static void check(String text) throws java.io.IOException {
    var file = SimpleJavaFileObject.forSource(URI.create("string:///Made.java"), text);
    var task = ToolProvider.getSystemJavaCompiler().getTask(null, null, null, null, null, List.of(file));
    ((com.sun.source.util.JavacTask) task).analyze();
  }

  public static void main(String[] arguments) throws Exception {
    var server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
    server.setExecutor(Executors.newFixedThreadPool(4));
    server.createContext("/", exchange -> {
      String text = new String(exchange.getRequestBody().readAllBytes());
      check(text);
      exchange.sendResponseHeaders(200, 0);
      try (OutputStream body = new GZIPOutputStream(exchange.getResponseBody())) {
        body.write(text.getBytes());
      }
    });
    server.start();
    System.out.println("ready");
    var client = HttpClient.newHttpClient();
    var request = HttpRequest.newBuilder(URI.create("http://127.0.0.1:" + server.getAddress().getPort()));
    for (int round = 0; ; round++) {
      var post = request.POST(HttpRequest.BodyPublishers.ofString(source(round % 300))).build();
      MessageDigest.getInstance("SHA-256").digest(client.send(post, HttpResponse.BodyHandlers.ofByteArray()).body());
    }
  }
}
