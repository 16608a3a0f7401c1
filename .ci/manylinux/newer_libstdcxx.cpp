// What a new g++ calls and an old libstdc++ lacks, where the static library's copy would bring a
// second terminate handler or a second std::cout into the process. Each uses the old library's own.
#include <cxxabi.h>

#include <exception>

// The old library's copy constructor and destructor of std::exception_ptr.
void CopyPointer(void* to, const void* from) asm("_ZNSt15__exception_ptr13exception_ptrC1ERKS0_");
void DestroyPointer(void* pointer) asm("_ZNSt15__exception_ptr13exception_ptrD1Ev");

void AddReference(void** pointer) asm("_ZNSt15__exception_ptr13exception_ptr9_M_addrefEv");
void AddReference(void** pointer) {
  void* copy;
  CopyPointer(&copy, pointer);
}

void Release(void** pointer) asm("_ZNSt15__exception_ptr13exception_ptr10_M_releaseEv");
void Release(void** pointer) { DestroyPointer(pointer); }

// <iostream> names this only to demand a new library.
void DemandStreams() asm("_ZSt21ios_base_library_initv");
void DemandStreams() {}

extern "C" void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}
