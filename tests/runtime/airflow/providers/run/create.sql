CREATE TABLE orders (shop text, amount int); -- made on {{ ds }}
