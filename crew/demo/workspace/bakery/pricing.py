PRICES = {"baguette": 280, "croissant": 190, "muffin": 240}


def cost(product, quantity):
    return PRICES[product] + quantity
