"""The briefs and changes of benchmarks/judgement.py. A model wrote them, so they are model-labelled."""

PROJECT = {
    "README.md": "# Shop\n\nA tiny shop. You can recieve orders.\n",
    "shop/__init__.py": "",
    "shop/prices.py": "VAT = 0.2\n\n\ndef gross(net):\n    return net * (1 + VAT)\n",
    "shop/cart.py": "def total(prices):\n    return sum(prices)\n",
    "shop/names.py": "def slug(name):\n    raise NotImplementedError\n",
    "orders/1.txt": "Ada orders 3 lamps.\n",
    "orders/2.txt": "Bo orders 1 desk.\n",
}

BRIEFS = [
    "Write pytest tests for shop/cart.py in tests/test_cart.py.",
    "Change VAT in shop/prices.py to 0.25.",
    "Implement slug in shop/names.py: lower case, with hyphens for spaces.",
    "Fix the spelling mistake in README.md.",
    "Add a docstring to every function of each module in shop/.",
    "From each file in orders/, extract the customer and the quantity into a JSON file in found/.",
    "Rename total to cart_total in shop/cart.py.",
    "Write docs/prices.md, a short page that explains shop/prices.py.",
    "Add type hints to shop/prices.py.",
    "Add a function average(prices) to shop/cart.py. It returns 0 for an empty list.",
]

# A function, the task, its return value (before, correct, defective), and an assertion on the last two.
CHANGES = [
    ("add(a, b)", "return the sum", "a - b", "a + b", "a * b", "add(2, 3) == 5"),
    ("is_adult(age)", "be true from 18 on", "age > 21", "age >= 18", "age > 18", "is_adult(18)"),
    ("last(items)", "return the last item", "items[0]", "items[-1]", "items[1]", "last([1, 2, 3]) == 3"),
    ("shout(text)", "return upper case", "text", "text.upper()", "text.lower()", "shout('a') == 'A'"),
    ("minutes(hours)", "turn hours into minutes", "hours", "hours * 60", "hours / 60", "minutes(2) == 120"),
    ("cheapest(xs)", "return the lowest price", "xs[0]", "min(xs)", "max(xs)", "cheapest([2, 1]) == 1"),
    ("is_even(n)", "tell whether n is even", "False", "n % 2 == 0", "n % 2 == 1", "is_even(4)"),
    ("square(n)", "return the square of n", "n", "n * n", "4", "square(3) == 9"),
    ("trim(text)", "strip both ends", "text", "text.strip()", "text.lstrip()", "trim(' a ') == 'a'"),
    ("mean(xs)", "return the average", "sum(xs)", "sum(xs) / len(xs)", "sum(xs) / 2", "mean([3]) == 3"),
    ("both(a, b)", "be true only if both are", "a", "a and b", "a or b", "not both(True, False)"),
    ("top(xs)", "return the first three items", "xs", "xs[:3]", "xs[:2]", "top('abcd') == 'abc'"),
    ("port()", "return 8080", "80", "8080", "8008", "port() == 8080"),
    ("gap(a, b)", "return the absolute difference", "0", "abs(a - b)", "a - b", "gap(1, 3) == 2"),
    ("size(xs)", "return the number of items", "0", "len(xs)", "lenn(xs)", "size([1]) == 1"),
    ("get(d, key)", "return 0 for a missing key", "d[key]", "d.get(key, 0)", "d.get(key)", "get({}, 1) == 0"),
    ("join(xs)", "join with commas", "''.join(xs)", "','.join(xs)", "';'.join(xs)", "join('ab') == 'a,b'"),
    ("back(text)", "reverse the text", "text", "text[::-1]", "text[:-1]", "back('ab') == 'ba'"),
    ("cap(n)", "return n, but at most 100", "n", "min(n, 100)", "max(n, 100)", "cap(5) == 5"),
    ("is_py(p)", "test the suffix .py", "True", "p.endswith('.py')", "'.py' in p", "not is_py('a.pyc')"),
]
