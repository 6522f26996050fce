import unittest

from bakery.money import dollars


class Dollars(unittest.TestCase):
    def test_cents_become_dollars(self):
        self.assertEqual(dollars(1999), "$19.99")

    def test_always_two_decimals(self):
        self.assertEqual(dollars(500), "$5.00")
        self.assertEqual(dollars(7), "$0.07")
