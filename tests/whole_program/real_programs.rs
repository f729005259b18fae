//! Real programs give the same output with the library as without.

use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use crate::support::{ROOT, Running, Scratch, bounded, installed, succeed, text};

/// Runs a shell script both ways, each in an empty directory, and returns what it printed.
fn same_output(program: &str, script: &str) -> Option<String> {
    installed(program)?;
    let scratch = Scratch::new();
    let outputs =
        [("plain", bounded("sh")), ("preloaded", scratch.preloaded("sh"))].map(|(name, mut sh)| {
            sh.current_dir(scratch.directory(name)).env("SOURCE", ROOT).env("LC_ALL", "C");
            let output = sh
                .args(["-ec", &format!("grep -c libnumapool /proc/self/maps || true\n{script}")])
                .output()
                .unwrap();
            assert!(output.status.success(), "{name}: {}\n{}", output.status, text(&output.stderr));
            let stdout = text(&output.stdout);
            let (mappings, rest) = stdout.split_once('\n').unwrap();
            assert_eq!(mappings == "0", name == "plain");
            (rest.to_owned(), text(&output.stderr))
        });
    let [plain, preloaded] = outputs;
    assert_eq!(plain, preloaded);
    Some(plain.0)
}

#[test]
fn python_with_threads_and_multiprocessing() {
    let script = r#"cat >work.py <<'END'
import concurrent.futures, hashlib, json, multiprocessing, zlib

def digest(seed):
    table = {str(n * seed): [n, "x" * (n % 700)] for n in range(5000)}
    return hashlib.sha256(zlib.compress(json.dumps(table).encode())).hexdigest()

if __name__ == "__main__":
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        print(*threads.map(digest, range(1, 9)), sep="\n")
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(3) as processes:
            print(*processes.map(digest, range(1, 9)), sep="\n")
END
PYTHONMALLOC=malloc python3 work.py"#;
    let Some(digests) = same_output("python3", script) else { return };
    assert_eq!(digests.lines().count(), 24);
}

#[test]
fn git() {
    let script = r#"unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
        export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
        export GIT_AUTHOR_DATE='2020-01-01T00:00Z' GIT_COMMITTER_DATE='2020-01-01T00:00Z'
        git init -q -b main . && git config user.name test && git config user.email test@example.com
        cp -R "$SOURCE/src" .
        for word in pool node thread; do
            find src -type f -exec sed -i "s/$word/the_$word/" {} +
            git add . && git commit -qm "$word"
        done
        git -c pack.threads=4 gc -q --aggressive && git fsck && git grep --threads 4 -c the_ | cksum
        git log -p | cksum && git log --format=%H"#;
    let Some(log) = same_output("git", script) else { return };
    assert_eq!(log.lines().count(), 5);
}

#[test]
fn sqlite() {
    let script = r#"sqlite3 data.db "pragma threads = 4; create table t(key, value);
        with recursive n(i) as (select 1 union all select i + 1 from n where i < 60000)
            insert into t select i * 7919 % 10007, printf('%.*c', i % 300, 'x') from n;
        create index by_key on t(key, value); vacuum;
        select key % 5, count(*), length(group_concat(value)) from t group by 1;
        pragma integrity_check""#;
    let Some(rows) = same_output("sqlite3", script) else { return };
    assert!(rows.lines().count() == 7 && rows.ends_with("ok\n"), "{rows}");
}

#[test]
fn gcc() {
    let script = r#"gcc -O2 -S -o - "$SOURCE/tests/whole_program/c/lifecycle.c"
        gcc -O2 -shared -fPIC -o plugin.so "$SOURCE/tests/whole_program/c/plugin.c" && cksum plugin.so"#;
    let Some(assembly) = same_output("gcc", script) else { return };
    assert!(assembly.contains("main:") && assembly.ends_with("plugin.so\n"));
}

#[test]
fn parallel_sort() {
    let script =
        "seq 600000 | tr 0-9 5729038146 >lines; sort --parallel=4 -S 64M lines | tee sorted | cksum
        sort -c sorted; wc -l <sorted";
    let Some(sums) = same_output("sort", script) else { return };
    assert!(sums.ends_with("\n600000\n"), "{sums}");
}

/// The digest of the data after a fixed load, a snapshot from a forked child, and a reload.
fn redis_digest(scratch: &Scratch, server: &mut Command, name: &str) -> String {
    let directory = scratch.directory(name);
    let options = "--port 0 --unixsocket socket --enable-debug-command local --io-threads 2";
    server.args(options.split(' ')).current_dir(&directory).stdout(Stdio::null());
    let server = Running(server.spawn().unwrap());
    let client = |program: &str, arguments: &str| {
        let mut client = bounded(program);
        succeed(client.current_dir(&directory).args(["-s", "socket"]).args(arguments.split(' ')))
    };
    let wait_until = |condition: &dyn Fn() -> bool| {
        assert!(
            (0..1200).any(|_| condition() || (thread::sleep(Duration::from_millis(50)), false).1)
        );
    };
    wait_until(&|| UnixStream::connect(directory.join("socket")).is_ok());
    let maps = fs::read_to_string(format!("/proc/{}/maps", server.0.id())).unwrap();
    assert_eq!(maps.contains("libnumapool.so"), name == "preloaded");

    client("redis-cli", "debug populate 20000");
    client("redis-benchmark", "-q -n 20000 -c 20 -P 16 incr counter");
    // Pipelines overshoot the count, so what is compared goes without.
    client("redis-cli", "del counter");
    client("redis-benchmark", "-q -n 5000 -c 1 -d 700 -t set,get,incr,lpush,sadd,hset,mset");
    client("redis-cli", "bgsave");
    wait_until(&|| client("redis-cli", "info persistence").contains("rdb_bgsave_in_progress:0"));
    assert_eq!(client("redis-cli", "debug reload nosave"), "OK\n");
    client("redis-cli", "get counter:__rand_int__") + &client("redis-cli", "debug digest")
}

#[test]
fn redis_under_its_benchmark() {
    // The server under another name, which Debian ships without starting a service.
    let Some(checker) = installed("redis-benchmark").and_then(|_| installed("redis-check-rdb"))
    else {
        return;
    };
    let scratch = Scratch::new();
    let server = scratch.path().join("redis-server");
    symlink(checker, &server).unwrap();
    let plain = redis_digest(&scratch, &mut Command::new(&server), "plain");
    let mut preloaded = Command::new(&server);
    preloaded.env("LD_PRELOAD", scratch.library());
    assert_eq!(redis_digest(&scratch, &mut preloaded, "preloaded"), plain);
    assert!(plain.starts_with("5000\n") && !plain.contains(&"0".repeat(40)), "{plain}");
}
