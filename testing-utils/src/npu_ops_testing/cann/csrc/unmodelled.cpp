// Functions that torch_npu needs to find, but whose effects the stand-in does not model. They are
// defined without ACL's headers, since they ignore their arguments.
#include <cstdio>

#define ACCEPTED(name) \
  extern "C" int name() { return 0; }

#define REFUSED(name)                                              \
  extern "C" int name() {                                          \
    std::fputs("The stand-in for CANN lacks " #name "\n", stderr); \
    return 207000; /* ACL_ERROR_RT_FEATURE_NOT_SUPPORT */          \
  }

ACCEPTED(HcclSetConfig)
ACCEPTED(aclAppLog)
ACCEPTED(aclFinalize)
ACCEPTED(aclInit)
ACCEPTED(aclSetCompileopt)
ACCEPTED(aclSetTensorDescName)
ACCEPTED(aclSetTensorPlaceMent)
ACCEPTED(aclopDestroyAttr)
ACCEPTED(aclopSetAttrBool)
ACCEPTED(aclopSetAttrDataType)
ACCEPTED(aclopSetAttrFloat)
ACCEPTED(aclopSetAttrInt)
ACCEPTED(aclopSetAttrListBool)
ACCEPTED(aclopSetAttrListFloat)
ACCEPTED(aclopSetAttrListInt)
ACCEPTED(aclopSetAttrListListInt)
ACCEPTED(aclopSetAttrString)
ACCEPTED(aclrtCtxSetSysParamOpt)
ACCEPTED(aclrtDestroyEvent)
ACCEPTED(aclrtDeviceEnablePeerAccess)
ACCEPTED(aclrtResetDevice)
ACCEPTED(aclrtResetEvent)
ACCEPTED(aclrtSetDeviceSatMode)
ACCEPTED(aclrtSetOpExecuteTimeOut)
ACCEPTED(aclrtSetStreamAttribute)
ACCEPTED(aclrtSetStreamFailureMode)
ACCEPTED(aclrtSetStreamOverflowSwitch)
ACCEPTED(aclrtSetSysParamOpt)

REFUSED(aclGetDeviceCapability)
REFUSED(aclmdlFinalizeDump)
REFUSED(aclmdlInitDump)
REFUSED(aclmdlSetDump)
REFUSED(aclrtDeviceGetBareTgid)
REFUSED(aclrtFreePhysical)
REFUSED(aclrtGetFunctionAddr)
REFUSED(aclrtMallocPhysical)
REFUSED(aclrtMapMem)
REFUSED(aclrtMemExportToShareableHandle)
REFUSED(aclrtMemImportFromShareableHandle)
REFUSED(aclrtMemSetPidToShareableHandle)
REFUSED(aclrtMemset)
REFUSED(aclrtProcessReport)
REFUSED(aclrtReleaseMemAddress)
REFUSED(aclrtReserveMemAddress)
REFUSED(aclrtUnmapMem)
REFUSED(rtDevBinaryRegister)
REFUSED(rtFunctionRegister)
REFUSED(rtGetC2cCtrlAddr)
REFUSED(rtKernelLaunch)
REFUSED(MsprofGetHashId)
REFUSED(MsprofRegisterCallback)
REFUSED(MsprofReportAdditionalInfo)
REFUSED(MsprofReportApi)
REFUSED(MsprofReportCompactInfo)
REFUSED(MsprofSysCycleTime)
