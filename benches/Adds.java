// BookKeeper's own client, adding 128-byte entries. Arguments: the cluster and the three quorums.
// Each line of input, "IN_FLIGHT SECONDS", is one run on a new ledger, answered by "rate ADDS_A_SECOND".

import java.util.Arrays;
import java.util.Scanner;
import java.util.concurrent.Semaphore;
import org.apache.bookkeeper.client.BKException;
import org.apache.bookkeeper.client.BookKeeper;
import org.apache.bookkeeper.conf.ClientConfiguration;

public class Adds {
    public static void main(String[] args) throws Exception {
        // By default the client limits itself to 5,000 adds a second.
        var client = new BookKeeper(new ClientConfiguration().setThrottleValue(0).setMetadataServiceUri(args[0]));
        var quorums = Arrays.stream(args).skip(1).mapToInt(Integer::parseInt).toArray();
        var entry = new byte[128];
        for (var input = new Scanner(System.in); input.hasNextInt(); ) {
            int inFlight = input.nextInt();
            long nanos = input.nextInt() * 1_000_000_000L;
            var ledger = client.createLedger(quorums[0], quorums[1], quorums[2], BookKeeper.DigestType.CRC32C, new byte[0]);
            var window = new Semaphore(inFlight);
            long started = System.nanoTime();
            while (System.nanoTime() - started < nanos) {
                window.acquire();
                ledger.asyncAddEntry(entry, (status, handle, id, context) -> {
                    if (status != BKException.Code.OK) {
                        System.out.println("an add failed: " + BKException.getMessage(status));
                        System.exit(1);
                    }
                    window.release();
                }, null);
            }
            window.acquire(inFlight);
            double rate = (ledger.getLastAddConfirmed() + 1) * 1e9 / (System.nanoTime() - started);
            ledger.close();
            client.deleteLedger(ledger.getId());
            System.out.println("rate " + rate);
        }
        client.close();
    }
}
