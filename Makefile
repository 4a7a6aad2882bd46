BIN := $(CURDIR)/.cache/bin
MODULE := github.com/setpoint/setpoint
API_TYPES := cmd/configchange/internal/api
API_BASELINE := .ci/api.baseline

.PHONY: help demo test test-unit test-e2e bench soak lint vet generate api check-tidy check-generated check-api
.DELETE_ON_ERROR:
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: ## Run the reference operator on a local control plane; KEEP=1 leaves both up
	@echo "Building the demo. The first time, Go downloads and compiles client-go: about three minutes on two cores."
	@go build -o "$(BIN)/demo" ./cmd/demo
	@KEEP=$(KEEP) exec "$(BIN)/demo"

test: test-unit test-e2e ## Run the unit tests, then the end-to-end tests

test-unit: ## Run the unit tests of the library, the examples and the benchmarks, with the race detector
	go test -race ./...
	go -C examples test -race ./...
	go -C bench test -race ./...

test-e2e: ## Run the end-to-end tests, one package and control plane at a time
	go test -tags e2e -p 1 -count=1 -timeout 20m ./internal/test/e2e/...
	go -C bench test -tags e2e -p 1 -count=1 ./...

bench: ## Measure against client-go and controller-runtime and redraw the chart; ARGS replaces the flags
	go -C bench run . $(or $(ARGS),-chart ../docs/ratios.svg)

soak: ## Run the model tests with thousands of seeds, then the operator through about ten minutes of edits and failures
	SETPOINT_THOROUGH=1 go test -count=1 -timeout 30m -run Model ./...
	go test -tags e2e,soak -count=1 -v -timeout 20m ./internal/test/soak

lint: .cache/bin/golangci-lint ## Lint every module, tests included
	"$(BIN)/golangci-lint" run ./...
	cd examples && "$(BIN)/golangci-lint" run ./...
	cd bench && "$(BIN)/golangci-lint" run ./...

vet: ## Build and vet every module
	go build ./...
	go vet -tags e2e,soak ./...
	go -C examples vet ./...
	go -C bench vet -tags e2e ./...

generate: .cache/bin/controller-gen ## Rewrite the operator's deep copies and CRD
	"$(BIN)/controller-gen" object crd:maxDescLen=0,generateEmbeddedObjectMeta=true paths=./$(API_TYPES)/... output:crd:dir=$(API_TYPES)

# -trimpath keeps the paths of your machine out of the file.
api: .cache/bin/apidiff ## Record the exported API as the baseline
	GOFLAGS=-trimpath "$(BIN)/apidiff" -m -w $(API_BASELINE) $(MODULE)

check-tidy: ## Fail if a go.mod or go.sum is not tidy
	go mod tidy -diff
	go -C examples mod tidy -diff
	go -C bench mod tidy -diff
	go -C tools mod tidy -diff
	go -C tools/lint mod tidy -diff

check-generated: ## Fail if make generate changes a file
	@sums() { find $(API_TYPES) -type f -exec cksum {} + | sort; }; \
	before=$$(sums) && $(MAKE) --no-print-directory generate && \
	if [ "$$before" != "$$(sums)" ]; then echo "Generated files in $(API_TYPES) were stale. Commit the new ones."; exit 1; fi

# apidiff exits with 0 whatever it finds, so any report is the failure.
check-api: .cache/bin/apidiff ## Fail if the exported API is incompatible with the baseline
	@test -f $(API_BASELINE) || { echo "$(API_BASELINE) is missing: run make api and commit it."; exit 1; }
	@report=$$("$(BIN)/apidiff" -m -incompatible $(API_BASELINE) $(MODULE)) && \
	if [ -n "$$report" ]; then printf 'Incompatible API changes:\n%s\n' "$$report"; exit 1; fi

.cache/bin/golangci-lint: tools/lint/go.mod
	go -C tools/lint build -o "$(CURDIR)/$@" github.com/golangci/golangci-lint/v2/cmd/golangci-lint
	@touch $@

.cache/bin/controller-gen: tools/go.mod
	go -C tools build -o "$(CURDIR)/$@" sigs.k8s.io/controller-tools/cmd/controller-gen
	@touch $@

.cache/bin/apidiff: tools/go.mod
	go -C tools build -o "$(CURDIR)/$@" golang.org/x/exp/cmd/apidiff
	@touch $@
