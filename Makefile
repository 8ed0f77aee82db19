# A thin front for CMake. docs/dev/testing.md describes the targets and their variables.
BUILD ?= build
PREFIX ?= /usr/local
LONG ?= no
INSTALL_DEPS ?= yes
JOBS ?= $(shell nproc)
PYTHON ?= /usr/bin/python3
CASES ?= shm tcp encrypted userns container onecpu start2 start16 start64 bcast $(SCRIPTED)
ROUNDS ?= 5
FUZZ_SECONDS ?= 600
SSHD_ROOT ?= $(abspath $(BUILD))/sshd
export LONG INSTALL_DEPS SSHD_ROOT

# Each kind of build has its own directory, so that no target undoes another's options.
options_release =
options_test = -DWIREUP_TESTS=ON -DWIREUP_WERROR=ON
options_sanitize = -DWIREUP_TESTS=ON -DWIREUP_SANITIZE=address,undefined \
	-DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS="-Og -g1"
options_tsan = -DWIREUP_TESTS=ON -DWIREUP_SANITIZE=thread -DCMAKE_BUILD_TYPE=None \
	-DCMAKE_C_FLAGS="-O0 -g1"
targets_tsan = --target threads-tests
options_hardware = -DWIREUP_TESTS=hardware
targets_hardware = --target hardware-tests
options_coverage = -DWIREUP_TESTS=ON -DCMAKE_BUILD_TYPE=None -DWIREUP_LTO=OFF \
	-DCMAKE_C_FLAGS="-Og -g --coverage -fprofile-update=atomic -fprofile-exclude-files=/tests/"
options_fuzz = -DWIREUP_TESTS=ON -DWIREUP_SANITIZE=address,undefined,fuzzer-no-link \
	-DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=None \
	-DCMAKE_C_FLAGS="-O1 -g1 -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION"
# dash and zsh leave the tilde in PREFIX=~/.local.
home_prefix = $(if $(filter ~ ~/%,$(firstword $(PREFIX))),$(HOME)$(patsubst ~%,%,$(PREFIX)),$(PREFIX))
full_prefix = $(if $(filter /%,$(home_prefix)),,$(CURDIR)/)$(home_prefix)
# Without its compiled files, each worker of pytest takes seconds to start.
PYTEST = PYTHONDONTWRITEBYTECODE= $(PYTHON) -m pytest -q tests/system
# With LONG=yes, a unit test runs twenty times as many schedules.
UNIT_SECONDS = $(if $(filter yes,$(LONG)),6000,300)
WIREUP = $(BUILD)/release/bin/wireup
BENCH_PLACES = --work $(BUILD)/bench --wireup $(BUILD)/bench/wireup
SCRIPTED = paths load threads sweep mcast allreduce rdma fabric perftest instructions adapters registration matrix diagnosis monitor scale service python torch
IN_PYTHON = $(filter python torch,$(CASES))
COMPARED = $(filter-out $(SCRIPTED),$(CASES))

# $(call run_tests,KIND,MARKERS,WORKERS). A system test waits for more than half of its time.
define run_tests
ctest --test-dir $(BUILD)/$(1) --output-on-failure --no-tests=error --parallel $(JOBS) --timeout $(UNIT_SECONDS)
BUILD_DIR=$(BUILD)/$(1) $(PYTEST) -n $$(($(3) < 8 ? $(3) : 8)) -m "$(2)"
endef

.PHONY: all demo install uninstall package check check-arm64 test lint coverage baseline bench fuzz clean
.PHONY: fetch-tools fetch-lab test-plain test-sanitize test-threads test-lab test-hardware
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

all: build-release

demo: packages-build build-release
	$(WIREUP) check -n 4
	$(WIREUP) perf lat -n 4
	$(WIREUP) perf bw -n 4

# A program that links libwireup.a looks for the modules under the prefix that was configured.
install: options_release += -DCMAKE_INSTALL_PREFIX="$(full_prefix)"
install: build-release
	cmake --install $(BUILD)/release

uninstall:
	@scripts/uninstall $(BUILD)/release/install_manifest.txt

package: packages-package
	JOBS=$(JOBS) scripts/package $(BUILD)/package

check: INSTALL_DEPS = no
check: packages-check build-test
	$(call run_tests,test,quick,$(JOBS) + 1)

check-arm64: packages-arm64
	PYTHON=$(PYTHON) scripts/check-arm64 $(BUILD)/arm64

test: packages-test
	@$(PYTHON) scripts/run_stages.py $(BUILD)/logs

# The stages of `make test`, with lint and the two builds.
fetch-tools: packages-test
	scripts/unpack-sshd $(SSHD_ROOT)
	scripts/install-conda sysroot sysroot_linux-$(subst x86_64,64,$(shell uname -m))=2.28
	scripts/install-conda torch pytorch-cpu=2.14
	$(if $(filter yes,$(LONG)),scripts/install-launchers)

# Without QEMU, the lab's tests are skipped.
fetch-lab: packages-test
	if command -v qemu-system-x86_64 >/dev/null; then tests/lab/rdma-lab -p -d siw; fi

test-plain: fetch-tools build-test
	$(call run_tests,test,not lab,2 * $(JOBS))

test-sanitize: fetch-tools build-sanitize
	$(call run_tests,sanitize,not lab,$(JOBS))

test-threads: build-tsan
	BUILD_DIR=$(BUILD)/tsan $(PYTEST)/test_threads.py -n $(JOBS) -m "not lab"

# One process, so that the virtual machines boot once.
test-lab: fetch-lab build-test $(if $(filter yes,$(LONG)),build-sanitize)
	BUILD_DIR=$(BUILD)/test $(PYTEST) -m lab
	$(if $(filter yes,$(LONG)),BUILD_DIR=$(BUILD)/sanitize $(PYTEST) -m lab)

# It needs no root, so it installs nothing. The variables come through the environment, as typed.
test-hardware: $(if $(HOSTS),build-hardware)
	@python3 -B tests/hardware/run.py --build $(BUILD)/hardware --hosts="$$HOSTS" --rounds $(ROUNDS) \
		--report="$${REPORT:-$(BUILD)/hardware-report.txt}" --rsh="$$RSH" --only="$$ONLY" \
		--settings="$$SETTINGS" --address="$$ADDRESS"

lint: packages-lint build-test
	scripts/lint $(BUILD)/test

coverage: packages-coverage build-coverage
	scripts/unpack-sshd $(SSHD_ROOT)
	JOBS=$(JOBS) PYTHON=$(PYTHON) scripts/coverage $(BUILD)/coverage $(TESTS)

baseline: packages-test build-test
	$(PYTHON) -B scripts/interface.py save $(BUILD)/test tests/interface

bench: packages-bench build-release
	cmake --install $(BUILD)/release --prefix $(BUILD)/bench/wireup >/dev/null
	$(if $(COMPARED),$(PYTHON) bench/compare.py $(BENCH_PLACES) --rounds $(ROUNDS) $(COMPARED))
	$(if $(filter load,$(CASES)),$(PYTHON) bench/load.py $(BENCH_PLACES) --rounds $(ROUNDS))
	$(if $(filter threads,$(CASES)),$(PYTHON) bench/threads.py $(BENCH_PLACES) --rounds $(ROUNDS))
	$(if $(filter paths,$(CASES)),$(PYTHON) bench/paths.py $(BENCH_PLACES) --rounds $(ROUNDS))
	$(if $(filter sweep,$(CASES)),$(PYTHON) bench/sweep.py $(BENCH_PLACES) --rounds $(ROUNDS))
	$(if $(filter mcast,$(CASES)),$(PYTHON) bench/multicast.py --wireup $(BUILD)/bench/wireup --rounds $(ROUNDS))
	$(if $(filter allreduce,$(CASES)),$(PYTHON) bench/allreduce.py $(BENCH_PLACES) --rounds $(ROUNDS))
	$(if $(filter matrix,$(CASES)),$(PYTHON) bench/matrix.py --wireup $(BUILD)/bench/wireup)
	$(if $(filter diagnosis,$(CASES)),$(PYTHON) bench/diagnosis.py --wireup $(BUILD)/bench/wireup)
	$(if $(filter monitor,$(CASES)),$(PYTHON) bench/monitor.py --wireup $(BUILD)/bench/wireup --rounds $(ROUNDS))
	$(if $(filter scale,$(CASES)),$(PYTHON) bench/scale.py $(BENCH_PLACES))
	$(if $(filter service,$(CASES)),$(PYTHON) bench/service.py $(BENCH_PLACES) --rounds $(ROUNDS))
	$(if $(filter instructions,$(CASES)),$(PYTHON) bench/instructions.py $(BENCH_PLACES))
	$(if $(filter adapters,$(CASES)),$(PYTHON) bench/adapters.py $(BENCH_PLACES))
	$(if $(filter registration,$(CASES)),$(PYTHON) bench/registration.py $(BENCH_PLACES) --rounds $(ROUNDS))
	$(if $(IN_PYTHON),$(PYTHON) -m pip install -q --no-index --upgrade --target $(BUILD)/bench/python .)
	$(if $(IN_PYTHON),$(PYTHON) bench/binding.py --wireup $(BUILD)/bench/python --rounds $(ROUNDS) $(IN_PYTHON))
	$(if $(filter rdma,$(CASES)),$(PYTHON) bench/rdma.py --wireup $(BUILD)/bench/wireup --rounds $(ROUNDS))
	$(if $(filter fabric,$(CASES)),$(PYTHON) bench/fabric.py --wireup $(BUILD)/bench/wireup --rounds $(ROUNDS))
	$(if $(filter perftest,$(CASES)),$(PYTHON) bench/perftest.py --wireup $(BUILD)/bench/wireup --rounds $(ROUNDS))

fuzz: packages-fuzz
	cmake -S . -B $(BUILD)/fuzz --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF $(options_fuzz)
	cmake --build $(BUILD)/fuzz --parallel $(JOBS) --target fuzz
	$(PYTHON) scripts/fuzz.py $(BUILD)/fuzz --jobs $(JOBS) --seconds $(FUZZ_SECONDS) $(FUZZERS)

clean:
	rm -rf $(addprefix $(BUILD)/,release test sanitize tsan hardware arm64 coverage package bench fuzz sshd logs)

packages-%:
	@scripts/install-packages $*

build-%:
	cmake -S . -B $(BUILD)/$* --log-level=WARNING -DCMAKE_RULE_MESSAGES=OFF $(options_$*)
	cmake --build $(BUILD)/$* --parallel $(JOBS) $(targets_$*)
