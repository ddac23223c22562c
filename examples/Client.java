import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.net.URLEncoder;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublisher;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.UUID;
import java.util.zip.ZipEntry;
import java.util.zip.ZipInputStream;

/** Stores a folder as a batch and downloads it again, with the JDK alone: java Client.java FOLDER OUT */
public class Client {
    static final String SERVER = System.getenv().getOrDefault("BATCHVAULT_URL", "http://127.0.0.1:8080");
    static final String BATCH = SERVER + "/v1/collections/claims/batches/CL-2026-0042";
    static final HttpClient HTTP = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

    public static void main(String[] arguments) throws Exception {
        upload(Path.of(arguments[0]));
        download(Path.of(arguments[1]));
    }

    static void upload(Path folder) throws Exception {
        String boundary = UUID.randomUUID().toString();
        var parts = new ArrayList<BodyPublisher>();
        try (var paths = Files.walk(folder)) {
            for (Path path : paths.filter(Files::isRegularFile).toList()) {
                String name = URLEncoder.encode(folder.relativize(path).toString(), StandardCharsets.UTF_8);
                parts.add(BodyPublishers.ofString("--" + boundary + "\r\nContent-Disposition: form-data; name=file; "
                        + "filename*=utf-8''" + name.replace("+", "%20") + "\r\n\r\n"));
                parts.add(BodyPublishers.ofFile(path));
                parts.add(BodyPublishers.ofString("\r\n"));
            }
        }
        parts.add(BodyPublishers.ofString("--" + boundary + "--\r\n"));
        send(HttpRequest.newBuilder(URI.create(BATCH + "?attribute=policy=P-1881"))
                .header("Content-Type", "multipart/form-data; boundary=" + boundary)
                .POST(BodyPublishers.concat(parts.toArray(BodyPublisher[]::new)))).close();
    }

    static void download(Path out) throws Exception {
        try (var zip = new ZipInputStream(send(HttpRequest.newBuilder(URI.create(BATCH + "/archive"))))) {
            for (ZipEntry entry; (entry = zip.getNextEntry()) != null; ) {
                Path path = out.resolve(entry.getName());
                Files.createDirectories(path.getParent());
                Files.copy(zip, path);
            }
        }
    }

    static InputStream send(HttpRequest.Builder request) throws Exception {
        request.header("Authorization", "Bearer " + System.getenv("BATCHVAULT_TOKEN"));
        var response = HTTP.send(request.build(), HttpResponse.BodyHandlers.ofInputStream());
        if (response.statusCode() >= 300) {
            throw new IOException(new String(response.body().readAllBytes(), StandardCharsets.UTF_8));
        }
        return response.body();
    }
}
