"""Creates real git repositories for tests."""

import subprocess


def write_files(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text, encoding="utf-8")


def run_git(directory, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, *arguments]
    return subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True).stdout.strip()


def create_repository(root, files):
    write_files(root, files)
    run_git(root, "init")
    run_git(root, "add", "--all")
    run_git(root, "commit", "--message", "Initial commit")
    return root
