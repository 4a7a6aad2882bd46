# Build the program first: CGO_ENABLED=0 GOOS=linux go build -o foo
FROM scratch
COPY foo /foo
USER 65532:65532
ENTRYPOINT ["/foo"]
