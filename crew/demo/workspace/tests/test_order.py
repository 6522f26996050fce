import json
import unittest
from pathlib import Path


class Order(unittest.TestCase):
    def test_every_fact_is_in_the_email(self):
        order = json.loads(Path("orders/order.json").read_text(encoding="utf-8"))
        email = Path("inbox/order.txt").read_text(encoding="utf-8")
        self.assertIn(f" {order['quantity']} {order['product']}", email)
        self.assertIn(f"company, {order['company']}.", email)
