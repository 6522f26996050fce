"""The exception for a failed search or fetch."""


class WebError(Exception):
    def __init__(self, cause: str, remediation: str = "") -> None:
        super().__init__(f"{cause}: {remediation}" if remediation else cause)
        self.cause = cause
        self.remediation = remediation
