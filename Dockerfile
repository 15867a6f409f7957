ARG BUILD_IMAGE=rust:1-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY src src
RUN cargo build --release --locked && strip target/release/gpt2-server

FROM ${RUNTIME_IMAGE}
RUN useradd --uid 10001 --home-dir /app --no-create-home gpt2 && install -d -o gpt2 /app/models
# Downloads from the hub need the root certificates.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/gpt2-server /usr/local/bin/
USER 10001
WORKDIR /app
ENV GPT2_HOST=0.0.0.0 HF_HOME=/app/models/.huggingface
VOLUME /app/models
EXPOSE 8000
ENTRYPOINT ["gpt2-server"]
