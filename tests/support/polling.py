from crew import polling


def wait_until(condition, timeout_seconds=60):
    """Return the first true result of `condition`. Fail if there is none within `timeout_seconds`."""
    result = polling.wait_until(condition, timeout_seconds)
    assert result, f"the condition is still false after {timeout_seconds} s"
    return result
