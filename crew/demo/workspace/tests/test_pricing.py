import unittest

from bakery.pricing import cost


class Cost(unittest.TestCase):
    def test_one_costs_its_price(self):
        self.assertEqual(cost("baguette", 1), 280)
        self.assertEqual(cost("croissant", 1), 190)

    def test_several(self):
        self.assertEqual(cost("muffin", 3), 720)
