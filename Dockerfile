# The workers and the dashboard. Checks run in the workspace worker's container, so it needs their
# programs: build on this image, and add them.
FROM python:3.13-slim AS wheel
WORKDIR /source
COPY pyproject.toml README.md ./
COPY crew crew
COPY tasks tasks
COPY workers workers
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel .

FROM python:3.13-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir "$(echo /wheel/*.whl)[documents]" pytest
# Open to any user id, since the workspace worker runs as the owner of the files.
RUN useradd --uid 1000 --create-home crew && chmod 1777 /home/crew
ENV HOME=/home/crew
USER 1000:1000
WORKDIR /home/crew
CMD ["crew", "--help"]
