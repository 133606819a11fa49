// Does to the test cluster what only BookKeeper's own client can. Takes any number of commands.

import io.netty.buffer.Unpooled;
import java.io.FileOutputStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.regex.Pattern;
import org.apache.bookkeeper.client.BKException;
import org.apache.bookkeeper.client.BookKeeper;
import org.apache.bookkeeper.client.BookKeeperAdmin;
import org.apache.bookkeeper.client.api.LedgerMetadata;
import org.apache.bookkeeper.client.api.WriteFlag;
import org.apache.bookkeeper.conf.ClientConfiguration;
import org.apache.bookkeeper.net.BookieId;
import org.apache.bookkeeper.proto.checksum.DigestManager;
import org.apache.bookkeeper.util.ByteBufList;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.ZooKeeper;

public class Peer {
    static final String CLUSTER = System.getenv("CLUSTER");
    static final String VOLUME = "/ledgers-bookiefs/" + System.getenv("VOLUME");

    public static void main(String[] args) throws Exception {
        // The clients' threads would keep a failed run alive.
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        var zooKeeper = new ZooKeeper(CLUSTER.split("/")[2].replace(';', ','), 20_000, event -> { });
        while (!zooKeeper.getState().isConnected()) {
            Thread.sleep(10);
        }
        var client = new BookKeeper(new ClientConfiguration().setMetadataServiceUri(CLUSTER), zooKeeper);
        for (Iterator<String> words = List.of(args).iterator(); words.hasNext(); ) {
            switch (words.next()) {
                case "write" -> write(client, words.next());
                case "read" -> read(client, Long.parseLong(words.next()), words.next());
                case "delete" -> client.deleteLedger(Long.parseLong(words.next()));
                case "usurp" -> usurp(client, Long.parseLong(words.next()));
                case "delete-open" -> deleteOpen(client, Long.parseLong(words.next()));
                case "recover" -> client.openLedger(
                    Long.parseLong(words.next()), BookKeeper.DigestType.CRC32C, new byte[0]).close();
                case "upgrade" -> upgrade(zooKeeper, words.next());
                case "await-collected" -> awaitCollected(client, Long.parseLong(words.next()));
                case "expect-in-use" -> expectInUse(client, BookieId.parse(words.next()));
                case "await-moved" -> awaitMoved(client, BookieId.parse(words.next()));
                case "garble-next" -> garbleNext(client, Long.parseLong(words.next()));
                case "dump" -> dump(zooKeeper, VOLUME, Path.of(words.next()));
                case "restore" -> restore(client, zooKeeper, Path.of(words.next()));
                case "redirect" -> redirect(zooKeeper, words.next(), Integer.parseInt(words.next()));
                case "add-logs" -> addLogs(zooKeeper, Integer.parseInt(words.next()));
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

    /** Gives a ledger's id to an open ledger of another volume, which has the same name. */
    static void usurp(BookKeeper client, long id) throws Exception {
        client.deleteLedger(id);
        var labels = Map.of("application", "bookiefs".getBytes(), "volume", System.getenv("VOLUME").getBytes(),
            "volume-id", "another".getBytes());
        client.createLedgerAdv(id, 3, 3, 2, BookKeeper.DigestType.CRC32C, new byte[0], labels);
    }

    /** Fails unless the ledger is there, and nobody has begun to recover it. */
    static void deleteOpen(BookKeeper client, long id) throws Exception {
        var state = client.getLedgerMetadata(id).get().getState();
        if (state != LedgerMetadata.State.OPEN) {
            throw new IllegalStateException("ledger " + id + " is " + state);
        }
        client.deleteLedger(id);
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

    static void expectInUse(BookKeeper client, BookieId bookie) throws Exception {
        if (!isInUse(client, bookie)) {
            throw new IllegalStateException(bookie + " has no ledgers");
        }
    }

    /** Waits until no ledger has entries on the bookie. */
    static void awaitMoved(BookKeeper client, BookieId bookie) throws Exception {
        while (isInUse(client, bookie)) {
            Thread.sleep(200);
        }
    }

    static boolean isInUse(BookKeeper client, BookieId bookie) throws Exception {
        for (long id : new BookKeeperAdmin(client).listLedgers()) {
            try {
                var ensembles = client.getLedgerMetadata(id).get().getAllEnsembles().values();
                if (ensembles.stream().anyMatch(ensemble -> ensemble.contains(bookie))) {
                    return true;
                }
            } catch (java.util.concurrent.ExecutionException error) {
                // The mount may have deleted it since it was listed.
                if (!(error.getCause() instanceof BKException.BKNoSuchLedgerExistsOnMetadataServerException)) {
                    throw error;
                }
            }
        }
        return false;
    }

    /** Gives an open ledger that is on one bookie another entry, with a wrong digest. */
    static void garbleNext(BookKeeper client, long id) throws Exception {
        var bookie = client.getLedgerMetadata(id).get().getEnsembleAt(0).get(0);
        var bookies = client.getClientCtx().getBookieClient();
        var last = new CompletableFuture<Long>();
        bookies.readEntry(bookie, id, -1, (status, ledger, entry, data, context) -> last.complete(data.getLong(8)), null, 0);
        long next = last.get() + 1;
        var body = Unpooled.buffer().writeLong(id).writeLong(next).writeLong(next - 1).writeZero(20);
        var added = new CompletableFuture<Integer>();
        bookies.addEntry(bookie, id, DigestManager.generateMasterKey(new byte[0]), next, ByteBufList.get(body),
            (status, ledger, entry, from, context) -> added.complete(status), null, 0, false, WriteFlag.NONE);
        if (added.get() != BKException.Code.OK) {
            throw BKException.create(added.get());
        }
    }

    /** Rewrites the volume's record as a newer bookiefs might: with one more feature, and one more field. */
    static void upgrade(ZooKeeper zooKeeper, String need) throws Exception {
        var record = new String(zooKeeper.getData(VOLUME, false, null)).replace(",\"added\":1", "");
        var head = "{\"format\":2,\"features\":[{\"name\":\"future\",\"number\":999,\"need\":\"" + need + "\"},"
            + "{\"name\":\"history\",\"number\":13,\"need\":\"write\"}],\"added\":1,";
        zooKeeper.setData(VOLUME, (head + record.substring(record.indexOf("\"id\":"))).getBytes(), -1);
    }

    /** Makes a directory of each node, with the node's bytes in a file "data". */
    static void dump(ZooKeeper zooKeeper, String node, Path dir) throws Exception {
        Files.write(Files.createDirectories(dir).resolve("data"), zooKeeper.getData(node, false, null));
        for (String child : zooKeeper.getChildren(node, false)) {
            dump(zooKeeper, node + "/" + child, dir.resolve(child));
        }
    }

    /** Puts DIR/nodes and DIR/ledgers on this cluster, on which they get other ids, and the first release's labels. */
    static void restore(BookKeeper client, ZooKeeper zooKeeper, Path dir) throws Exception {
        var instance = new String(zooKeeper.getData("/ledgers/INSTANCEID", false, null));
        for (Path node : Files.walk(dir.resolve("nodes")).filter(Files::isDirectory).toList()) {
            var data = Files.readString(node.resolve("data")).replaceAll("(?<=\"instance\":\")[^\"]*", instance);
            var segment = node.getFileName() + "." + node.getParent().getFileName();
            var labels = Map.of("application", "bookiefs".getBytes(), "volume", System.getenv("VOLUME").getBytes(),
                "segment", segment.getBytes());
            var restored = new StringBuilder();
            var id = Pattern.compile("(?<=\"ledger\":)\\d+").matcher(data);
            while (id.find()) {
                try (var ledger = client.createLedger(3, 3, 2, BookKeeper.DigestType.CRC32C, new byte[0], labels)) {
                    ledger.addEntry(Files.readAllBytes(dir.resolve("ledgers/" + id.group())));
                    id.appendReplacement(restored, Long.toString(ledger.getId()));
                }
            }
            var path = Path.of(VOLUME).resolve(dir.resolve("nodes").relativize(node)).toString();
            zooKeeper.create(path, id.appendTail(restored).toString().getBytes(), ZooDefs.Ids.OPEN_ACL_UNSAFE, CreateMode.PERSISTENT);
        }
    }

    /** Has a bookie's node say that it listens on another port. */
    static void redirect(ZooKeeper zooKeeper, String bookie, int port) throws Exception {
        var endpoint = ("\n\001b\020" + (char) (port & 127 | 128) + (char) (port >> 7 & 127 | 128) + (char) (port >> 14)
            + "\032\011127.0.0.1\042\012bookie-rpc");
        var registration = "\062" + (char) endpoint.length() + endpoint;
        zooKeeper.setData("/ledgers/available/" + bookie, registration.getBytes(StandardCharsets.ISO_8859_1), -1);
    }

    /** Gives the volume entry logs that have no ledgers. */
    static void addLogs(ZooKeeper zooKeeper, int count) throws Exception {
        var node = "{\"parts\":[],\"allocated\":0,\"keep\":false}".getBytes();
        for (int done = 0; done < count; done += 1000) {
            var batch = new ArrayList<Op>();
            while (batch.size() < 1000) {
                var path = String.format("%s/log/%010d", VOLUME, 1_000_000 + done + batch.size());
                batch.add(Op.create(path, node, ZooDefs.Ids.OPEN_ACL_UNSAFE, CreateMode.PERSISTENT));
            }
            zooKeeper.multi(batch);
        }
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
