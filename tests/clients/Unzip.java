import java.io.BufferedInputStream;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.zip.ZipEntry;
import java.util.zip.ZipInputStream;

/** Unpacks the zip on standard input, or prints the one entry that is named. */
public class Unzip {
    public static void main(String[] arguments) throws IOException {
        try (var zip = new ZipInputStream(new BufferedInputStream(System.in, 1 << 20))) {
            for (ZipEntry entry; (entry = zip.getNextEntry()) != null; ) {
                if (arguments.length == 0) {
                    Path path = Path.of(entry.getName()).toAbsolutePath();
                    Files.createDirectories(path.getParent());
                    Files.copy(zip, path);
                    Files.setLastModifiedTime(path, entry.getLastModifiedTime());
                } else if (entry.getName().equals(arguments[0])) {
                    zip.transferTo(System.out);
                }
            }
        }
    }
}
