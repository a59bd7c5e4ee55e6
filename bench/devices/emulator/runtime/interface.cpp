// The functions that Python calls. Each that allocates returns OUT_OF_MEMORY if it cannot.
#include "machine.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

enum Status { DONE, FAULT, OUT_OF_MEMORY };

namespace {

u32 product_of(const u32* extent) { return extent[0] * extent[1] * extent[2]; }

void describe_launches(const LaunchRequest* requests, u32 count) {
  run->launches.resize(count);
  u32 serial = 1;
  for (u32 number = 0; number < count; ++number) {
    Launch& launch = run->launches[number];
    static_cast<LaunchRequest&>(launch) = requests[number];
    launch.number = number;
    launch.blocks = product_of(launch.grid);
    launch.threads = product_of(launch.block);
    launch.cluster_blocks = product_of(launch.cluster);
    launch.first_serial = serial;
    serial += launch.blocks;
    launch.parameter_region = {PARAMETER_WINDOW, launch.parameter_bytes,
                               const_cast<u8*>(launch.parameters), true};
    run->observes |= launch.module->observes;
  }
}

}  // namespace

EXPORTED bool knows_opcode(const char* opcode) {
  Form form;
  return decode_form(opcode, form);
}

EXPORTED Module* new_module(const char* const* opcodes, u32 opcode_count,
                            const InstructionRow* rows, u32 row_count, const Operand* operands,
                            u32 operand_count, const u64* constants, u32 constant_count) {
  Module& module = *new Module;
  module.forms.resize(opcode_count);
  for (u32 at = 0; at < opcode_count; ++at) decode_form(opcodes[at], module.forms[at]);
  module.operands.assign(operands, operands + operand_count);
  module.constants.resize(2 * constant_count);
  for (u32 at = 0; at < 2 * constant_count; ++at)
    for (u32& word : module.constants[at].lanes) word = constants[at / 2] >> at % 2 * 32;
  for (const InstructionRow* row = rows; row < rows + row_count; ++row) {
    const Form& form = module.forms[row->form];
    module.code.push_back({form.definition ? form.definition->handler : nullptr, &form,
                           module.operands.data() + row->first_operand, u16(row->results),
                           u16(row->count), decltype(Instruction::condition)(row->condition),
                           row->predicate, row->atomic_bits});
    module.observes |= form.scope && row->results;
  }
  return &module;
}

EXPORTED void delete_module(Module* module) { delete module; }
EXPORTED Machine* new_machine() { return new Machine; }
EXPORTED void delete_machine(Machine* machine) { delete machine; }

EXPORTED void add_array(Machine* machine, u64 address, u64 bytes, u8* data, bool is_read_only) {
  machine->arrays[address] = {address, bytes, data, is_read_only};
}

EXPORTED void remove_array(Machine* machine, u64 address) {
  machine->arrays.erase(address);
  machine->spare_blocks.clear();
}

// The host has written these bytes, with values or with poison. They may lie in no array.
EXPORTED Status mark_bytes(Machine* machine, u64 address, u64 bytes, bool is_unwritten) try {
  Region* array = array_at(*machine, address);
  if (!array || address - array->address + bytes > array->size) return DONE;
  if (bytes == array->size && !is_unwritten) array->undefined.clear();
  else
    set_undefined({array, address - array->address}, bytes,
                  is_unwritten ? Region::UNWRITTEN : Region::DEFINED);
  return DONE;
} catch (const std::bad_alloc&) {
  return OUT_OF_MEMORY;
}

// Finds the first byte of an array that a kernel computed from something undefined.
EXPORTED Status find_undefined(Machine* machine, u64 address, u64* offset, Fault* origin) {
  const std::vector<u8>& undefined = array_at(*machine, address)->undefined;
  for (u64 at = 0; at < undefined.size(); ++at) {
    if (undefined[at] < Region::FIRST_ORIGIN) continue;
    *offset = at;
    *origin = machine->origins[undefined[at]];
    return FAULT;
  }
  return DONE;
}

// The host waits for all the launches, so no access of one run can race with one of the next.
EXPORTED Status run_all(Machine* machine, RunSettings* settings, const LaunchRequest* requests,
                        u32 count, Fault* fault) {
  Run current{*machine, *settings};
  run = &current;
  Status status = DONE;
  try {
    describe_launches(requests, count);
    run_launches();
  } catch (const Fault& found) {
    *fault = found;
    status = FAULT;
  } catch (const std::bad_alloc&) {
    status = OUT_OF_MEMORY;
  }
  for (Region* array : current.shadowed_arrays) array->forget_accesses();
  return status;
}
