-- Fills, indexes, joins and sorts tables in memory.
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT, note TEXT, amount REAL);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200000)
INSERT INTO orders
SELECT i, 'customer-' || (i * 7919 % 5003), printf('%.*c', i % 120, 'x'), i * 31 % 1000 FROM n;
CREATE INDEX by_customer ON orders (customer);
SELECT count(*), sum(length(notes))
FROM (SELECT group_concat(upper(note)) AS notes FROM orders GROUP BY customer);
UPDATE orders SET note = replace(note, 'xx', 'abc') || customer WHERE id % 2 = 0;
SELECT count(*) FROM (SELECT DISTINCT note FROM orders ORDER BY amount, note);
