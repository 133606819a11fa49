// Does to the test cluster what only BookKeeper's own client can. Takes any number of commands.

import java.io.FileOutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import org.apache.bookkeeper.client.BKException;
import org.apache.bookkeeper.client.BookKeeper;
import org.apache.bookkeeper.client.BookKeeperAdmin;
import org.apache.bookkeeper.conf.ClientConfiguration;
import org.apache.bookkeeper.net.BookieId;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.ZooKeeper;

public class Peer {
    static final String CLUSTER = System.getenv("CLUSTER");

    public static void main(String[] args) throws Exception {
        // The clients' threads would keep a failed run alive.
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        var zooKeeper = new ZooKeeper(CLUSTER.split("/")[2], 10_000, event -> { });
        var client = new BookKeeper(new ClientConfiguration().setMetadataServiceUri(CLUSTER), zooKeeper);
        for (Iterator<String> words = List.of(args).iterator(); words.hasNext(); ) {
            switch (words.next()) {
                case "write" -> write(client, words.next());
                case "read" -> read(client, Long.parseLong(words.next()), words.next());
                case "delete" -> client.deleteLedger(Long.parseLong(words.next()));
                case "await-collected" -> awaitCollected(client, Long.parseLong(words.next()));
                case "await-moved" -> awaitMoved(client, BookieId.parse(words.next()));
                case "skip-ids" -> skipIds(zooKeeper, Integer.parseInt(words.next()));
                case "long-ids" -> zooKeeper.multi(List.of(
                    create("/ledgers/idgen-long", CreateMode.PERSISTENT),
                    create("/ledgers/idgen-long/HOB-0000000001", CreateMode.PERSISTENT)));
                default -> throw new IllegalArgumentException("no such command");
            }
        }
        client.close();
        zooKeeper.close();
    }

    /** Writes entries of many sizes to a striped ledger and to a file, and the ledger's id to FILE.id. */
    static void write(BookKeeper client, String file) throws Exception {
        var random = new Random(1);
        try (var ledger = client.createLedger(4, 2, 2, BookKeeper.DigestType.CRC32C, "secret".getBytes());
             var copy = new FileOutputStream(file)) {
            for (int entry = 0; entry < 100; entry++) {
                var data = new byte[entry == 50 ? 1 << 20 : random.nextInt(3) * random.nextInt(5000)];
                random.nextBytes(data);
                ledger.addEntry(data);
                copy.write(data);
            }
            Files.writeString(Path.of(file + ".id"), ledger.getId() + "\n");
        }
    }

    /** The client verifies each entry's digest. */
    static void read(BookKeeper client, long id, String file) throws Exception {
        try (var ledger = client.openLedgerNoRecovery(id, BookKeeper.DigestType.CRC32C, new byte[0]);
             var copy = new FileOutputStream(file)) {
            for (var entry : ledger.read(0, ledger.getLastAddConfirmed())) {
                copy.write(entry.getEntryBytes());
            }
        }
    }

    static void awaitCollected(BookKeeper client, long id) throws Exception {
        for (var bookie : new BookKeeperAdmin(client).getAvailableBookies()) {
            for (var code = BKException.Code.OK; code == BKException.Code.OK; Thread.sleep(50)) {
                var answer = new CompletableFuture<Integer>();
                client.getClientCtx().getBookieClient().readEntry(
                    bookie, id, -1, (status, ledger, entry, data, context) -> answer.complete(status), null, 0);
                code = answer.get();
            }
        }
    }

    /** Waits until no ledger has entries on the bookie. At first some must. */
    static void awaitMoved(BookKeeper client, BookieId bookie) throws Exception {
        if (!isInUse(client, bookie)) {
            throw new IllegalStateException(bookie + " has no ledgers");
        }
        while (isInUse(client, bookie)) {
            Thread.sleep(200);
        }
    }

    static boolean isInUse(BookKeeper client, BookieId bookie) throws Exception {
        for (long id : new BookKeeperAdmin(client).listLedgers()) {
            var ensembles = client.getLedgerMetadata(id).get().getAllEnsembles().values();
            if (ensembles.stream().anyMatch(ensemble -> ensemble.contains(bookie))) {
                return true;
            }
        }
        return false;
    }

    static void skipIds(ZooKeeper zooKeeper, int count) throws Exception {
        for (int done = 0; done < count; done += 1000) {
            var batch = new ArrayList<Op>();
            while (batch.size() < 1000) {
                batch.add(create("/ledgers/idgen/ID-", CreateMode.EPHEMERAL_SEQUENTIAL));
            }
            zooKeeper.multi(batch);
        }
    }

    static Op create(String path, CreateMode mode) {
        return Op.create(path, new byte[0], ZooDefs.Ids.OPEN_ACL_UNSAFE, mode);
    }
}
