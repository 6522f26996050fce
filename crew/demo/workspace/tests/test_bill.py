import json
import unittest
from pathlib import Path

from bakery.bill import bill


class Bill(unittest.TestCase):
    def test_a_small_order(self):
        self.assertEqual(bill("Corner Cafe", "muffin", 2), "Corner Cafe owes $4.80")

    def test_the_order_from_the_inbox(self):
        order = json.loads(Path("orders/order.json").read_text(encoding="utf-8"))
        self.assertEqual(bill(**order), "Harbour Books owes $22.80")
