BIN := $(CURDIR)/.cache/bin
MODULE := github.com/setpoint/setpoint
API_TYPES := cmd/configchange/internal/api
THOROUGH_TESTS := Model|AtScale|SeededChurn|ServerAway
# The race detector makes these about ten times slower, so make test runs them without it.
HEAVY_PACKAGES := ./cmd/... ./reconcile/reconciletest/... ./internal/test/... ./webhook/webhooktest
HEAVY_TESTS := OverlayModel|AtScaleOnTheCompactStore|AMillionKeys|ChurnAtScale|APodTakes|KitCatchesAnEdit|OverviewOfManyKeys
HEAVY_TESTS := $(HEAVY_TESTS)|ShowsWhatTheStockOneDoes|ThroughEveryOutage|HistoryAreBounded|OffersAreBounded|WhenKeysStopTracking
HEAVY_TESTS := $(HEAVY_TESTS)|SurvivesEveryFault|AtRestAtScale|RandomEdits|LinearInTheDepth|FloodsOfBadReviews|AnObjectOverALimit
HEAVY_TESTS_IN := ./informer ./informer/compact ./queue ./reconcile ./reconcile/children ./reconcile/status ./webhook ./app/internal/page
# Many tests wait, so more packages run at once than there are cores, and the longest start first.
LONGEST_UNIT := ./webhook ./reconcile ./reconcile/lease ./informer ./app ./reconcile/children
LONGEST_E2E := operator core examples versions lease webhook scaffold admission kit children
# make vet has the checks that go test would repeat for each set of build flags.
TEST := test -vet=off -timeout 20m
GENERATED := $(API_TYPES) examples internal/builtin

.PHONY: help demo test test-unit test-light test-heavy test-race test-e2e test-browser bench soak lint vet generate api check-tidy check-generated check-api
.DELETE_ON_ERROR:
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: ## Run the reference operator on a local control plane; KEEP=1 leaves both up
	@echo "Building the demo. The first time, Go downloads and compiles client-go: about three minutes on two cores."
	@go build -o "$(BIN)/demo" ./cmd/demo
	@KEEP=$(KEEP) exec "$(BIN)/demo"

# Collecting garbage less often saves processor time, in the tests and in all that they start.
test test-unit test-light test-heavy test-e2e: export GOGC = 400

# The heavy unit tests only compute, so they take what time the end-to-end tests leave.
test: test-light ## Run the unit tests and the end-to-end tests
	nice $(MAKE) --no-print-directory test-heavy & heavy=$$!; \
	$(MAKE) --no-print-directory test-e2e; \
	e2e=$$?; wait $$heavy && exit $$e2e

test-unit: test-light test-heavy ## Run the unit tests, all but the heaviest with the race detector

test-light:
	go -C controllerruntime $(TEST) -race ./... & other=$$!; \
	go $(TEST) -p 3 -race -skip '$(HEAVY_TESTS)' $(LONGEST_UNIT) $$(go list ./... | grep -vxF "$$(go list $(HEAVY_PACKAGES))"); \
	ours=$$?; wait $$other && exit $$ours

test-heavy:
	go $(TEST) $(HEAVY_PACKAGES)
	go -C examples $(TEST) ./...
	go $(TEST) -run '$(HEAVY_TESTS)' $(HEAVY_TESTS_IN)

test-race: ## Run every unit test of the library and the examples with the race detector
	go test -race ./...
	go -C examples test -race ./...
	go -C controllerruntime test -race ./...

# Several control planes run at once, and each needs less processor time on one core than on two.
# controller-runtime's own tests wait for most of two minutes, so they run beside the others.
test-e2e: export SETPOINT_SERVER_CORES = 1
test-e2e: ## Run the end-to-end tests, and the tests of the benchmarks
	(go -C controllerruntime $(TEST) -tags e2e -count=1 ./internal/... && \
	go -C bench $(TEST) -tags e2e -count=1 ./...) & others=$$!; \
	go $(TEST) -tags e2e -p 4 -count=1 $(LONGEST_E2E:%=./internal/test/e2e/%) ./internal/test/e2e/...; \
	ours=$$?; wait $$others && exit $$ours

test-browser: ## Look at the status page in Chromium, which must be on PATH or named in CHROMIUM
	go test -tags e2e,browser -count=1 -timeout 20m ./internal/test/e2e/page

bench: ## Measure against client-go and controller-runtime and redraw the chart; ARGS replaces the flags
	go -C bench run . $(or $(ARGS),-chart ../docs/ratios.svg)

soak: ## Run the model tests with thousands of seeds, then the operator and the examples through about ten minutes of edits and failures
	SETPOINT_THOROUGH=1 go test -count=1 -timeout 30m -run '$(THOROUGH_TESTS)' ./...
	SETPOINT_THOROUGH=1 go test -tags e2e -p 2 -count=1 -timeout 30m -run '$(THOROUGH_TESTS)' ./internal/test/e2e/...
	go test -tags e2e,soak -count=1 -v -timeout 30m -run Soak ./internal/test/soak ./internal/test/e2e/examples

lint: .cache/bin/golangci-lint ## Lint every module, tests included
	"$(BIN)/golangci-lint" run ./...
	cd examples && "$(BIN)/golangci-lint" run ./...
	cd bench && "$(BIN)/golangci-lint" run ./...
	cd controllerruntime && "$(BIN)/golangci-lint" run ./...

vet: ## Build and vet every module
	go build ./...
	go vet -tags e2e,soak,browser ./...
	go -C examples vet ./...
	go -C bench vet -tags e2e ./...
	go -C controllerruntime vet -tags e2e ./...

generate: .cache/bin/controller-gen ## Rewrite the deep copies, the CRDs and the table of built-in kinds
	"$(BIN)/controller-gen" object crd:maxDescLen=0,generateEmbeddedObjectMeta=true paths=./$(API_TYPES)/... output:crd:dir=$(API_TYPES)
	go run ./$(API_TYPES)/boundquantities $(API_TYPES)/*.yaml
	go generate ./internal/builtin
	cd examples && PATH="$(BIN):$$PATH" go generate ./...

api: ## Record the names exported since the last release
	go run ./internal/test/apilist -record

check-tidy: ## Fail if a go.mod or go.sum is not tidy
	go mod tidy -diff
	go -C examples mod tidy -diff
	go -C bench mod tidy -diff
	go -C controllerruntime mod tidy -diff
	go -C tools mod tidy -diff
	go -C tools/lint mod tidy -diff

check-generated: ## Fail if make generate changes a file
	@sums() { find $(GENERATED) -type f -exec cksum {} + | sort; }; \
	before=$$(sums) && $(MAKE) --no-print-directory generate && \
	if [ "$$before" != "$$(sums)" ]; then echo "Generated files in $(GENERATED) were stale. Commit the new ones."; exit 1; fi

check-api: ## Fail if a released name has gone without a word in the changelog, or a new one is not recorded
	go run ./internal/test/apilist

.cache/bin/golangci-lint: tools/lint/go.mod
	go -C tools/lint build -o "$(CURDIR)/$@" github.com/golangci/golangci-lint/v2/cmd/golangci-lint
	@touch $@

.cache/bin/controller-gen: tools/go.mod
	go -C tools build -o "$(CURDIR)/$@" sigs.k8s.io/controller-tools/cmd/controller-gen
	@touch $@
