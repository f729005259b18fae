#!/usr/bin/env bash
# Starts a MariaDB server with no network, and has eight clients query it at once.
set -euo pipefail
data=$(mktemp -d)
trap 'rm -rf -- "$data"' EXIT
mariadbd --no-defaults --user="$(id -un)" --datadir="$data" --socket="$data/socket" --skip-networking \
    --skip-grant-tables --skip-innodb --default-storage-engine=MEMORY 2>"$data/log" &
server=$!
client() { mariadb --no-defaults --socket="$data/socket" --skip-column-names "$@"; }
until client --execute 'CREATE DATABASE shop' 2>/dev/null; do
    kill -0 "$server" || { cat -- "$data/log" >&2 && exit 1; }
    sleep 0.005
done
client shop --execute "CREATE TABLE orders (id INT PRIMARY KEY, customer INT, note VARCHAR(40), KEY (customer))
    SELECT seq AS id, seq * 7 % 1000 AS customer, MD5(seq) AS note FROM seq_1_to_20000"

queries() {
    printf "SELECT o.customer, JSON_ARRAYAGG(JSON_OBJECT('id', o.id, 'note', o.note) ORDER BY o.note), COUNT(DISTINCT LEFT(o.note, 1))
        FROM orders o JOIN (SELECT %d AS id) c ON o.customer = c.id GROUP BY o.customer;\n" {0..999}
}
for number in {1..8}; do
    queries | client shop | cksum >"$data/sum$number" &
    clients+=($!)
done
for pid in "${clients[@]}"; do wait "$pid"; done
cat -- "$data"/sum*
kill -KILL "$server"
wait "$server" 2>/dev/null || true
