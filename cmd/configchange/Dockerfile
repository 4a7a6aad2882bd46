# From the root of the repository:
#   docker build -f cmd/configchange/Dockerfile -t configchange .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /configchange ./cmd/configchange

# The operator talks only to its API server, whose CA is mounted into the pod.
FROM scratch
COPY --from=build /configchange /configchange
USER 65532:65532
ENTRYPOINT ["/configchange"]
