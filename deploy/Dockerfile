# From the repository's root: docker build -f deploy/Dockerfile -t NAME .
# deploy/build-image makes the same image with no Docker daemon.
FROM docker.io/library/rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN cp "$(deploy/build-binary)" /evictguard

FROM scratch
COPY --from=build /evictguard /usr/bin/evictguard
COPY LICENSE /usr/share/doc/evictguard/LICENSE
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/evictguard"]
CMD ["run"]
