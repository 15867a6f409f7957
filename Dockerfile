ARG BUILD_IMAGE=rust:1-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
# .dockerignore lists what this copies.
COPY . .
RUN cargo build --release --locked && cp target/release/gpt2-server /usr/local/bin/
ENV HF_HUB_CACHE=/baked

# The classic builder refuses `RUN --mount`, but reads an ONBUILD only when another stage starts from this one.
FROM build AS build-with-secret
ONBUILD ARG MODEL
ONBUILD RUN --mount=type=secret,id=hf_token \
    if [ -s /run/secrets/hf_token ]; then HF_TOKEN=$(cat /run/secrets/hf_token) && export HF_TOKEN; fi && \
    if [ -n "$MODEL" ]; then gpt2-server pull "$MODEL"; fi

# BuildKit sets BUILDPLATFORM, and the classic builder does not.
FROM build${BUILDPLATFORM:+-with-secret} AS bake
# A hub id to bake in. For a private one, use BuildKit and add `--secret id=hf_token,env=HF_TOKEN`.
ARG MODEL
RUN if [ -n "$MODEL" ] && [ ! -d /baked ]; then gpt2-server pull "$MODEL"; fi && \
    mkdir -p /baked && chmod -R a+rX /baked

FROM ${RUNTIME_IMAGE}
# Debian packages to add, such as a Vulkan driver for --device gpu.
ARG PACKAGES
RUN if [ -n "$PACKAGES" ]; then \
        apt-get update && apt-get install -y --no-install-recommends $PACKAGES && rm -rf /var/lib/apt/lists/*; \
    fi
RUN useradd --uid 10001 --home-dir /app --no-create-home gpt2 && install -d -o gpt2 /app/models
# Downloads from the hub need the root certificates.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/local/bin/gpt2-server /usr/local/bin/
# Outside the volume, where a mount would hide it.
COPY --from=bake --chown=10001 /baked /app/baked/hub
ARG MODEL
ARG BAKED=${MODEL:+/app/baked}
ENV GPT2_HOST=0.0.0.0 GPT2_MODEL=${MODEL} HF_HOME=${BAKED:-/app/models/.huggingface}
USER 10001
WORKDIR /app
VOLUME /app/models
EXPOSE 8000
# The start period leaves time for a first download.
HEALTHCHECK --interval=10s --timeout=6s --start-period=10m CMD ["gpt2-server", "health"]
ENTRYPOINT ["gpt2-server"]
