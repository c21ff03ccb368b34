// Package paddle runs PaddlePaddle models on Sculler, under the names of Paddle's goapi.
//
// The garbage collector frees configs, predictors and tensors. Methods that can fail return an
// error, which Paddle's do not; a constructor's failure is in the Err method of its result, and
// passes on to whatever is made from that. Failures are also printed to stderr, for programs that
// check neither, unless SetErrorPrinting turns that off.
//
// CGO_LDFLAGS must name the folder of libsculler.so, unless the linker finds it by itself.
package paddle

/*
#cgo CFLAGS: -I${SRCDIR}/../include
#cgo LDFLAGS: -lsculler
#include <sculler/c_api.h>
*/
import "C"

import (
	"errors"
	"runtime"
	"unsafe"
)

// DataType is the type of a tensor's elements.
type DataType int32

// Bool and those after it are Sculler's additions.
const (
	Unk      DataType = C.PD_DATA_UNK
	Float32  DataType = C.PD_DATA_FLOAT32
	Int32    DataType = C.PD_DATA_INT32
	Int64    DataType = C.PD_DATA_INT64
	Uint8    DataType = C.PD_DATA_UINT8
	Int8     DataType = C.PD_DATA_INT8
	Bool     DataType = C.PD_DATA_BOOL
	Float64  DataType = C.PD_DATA_FLOAT64
	Float16  DataType = C.PD_DATA_FLOAT16
	Bfloat16 DataType = C.PD_DATA_BFLOAT16
)

// Precision is what an engine would compute in.
type Precision int32

const (
	PrecisionFloat32 Precision = C.PD_PRECISION_FLOAT32
	PrecisionInt8    Precision = C.PD_PRECISION_INT8
	PrecisionHalf    Precision = C.PD_PRECISION_HALF
)

// Version names the Paddle whose API this is, and Sculler's own version.
func Version() string { return C.GoString(C.PD_GetVersion()) }

// SetErrorPrinting says whether failures are printed to stderr. At first they are.
func SetErrorPrinting(on bool) { C.PD_SetErrorPrinting(cBool(on)) }

// checked makes calls to C and returns the last of their failures. No finalizer of the owner runs
// meanwhile.
func checked(owner any, calls func()) error {
	runtime.LockOSThread() // the message belongs to a thread, which a goroutine may leave
	defer runtime.UnlockOSThread()
	defer runtime.KeepAlive(owner)
	C.PD_TakeLastError()
	calls()
	if message := C.PD_TakeLastError(); message != nil {
		return errors.New(C.GoString(message))
	}
	return nil
}

func cBool(value bool) C.PD_Bool {
	if value {
		return 1
	}
	return 0
}

// cString returns a copy that lasts as long as the slice behind it.
func cString(text string) *C.char { return (*C.char)(first(append([]byte(text), 0))) }

func first[T any](items []T) unsafe.Pointer {
	if len(items) == 0 {
		return nil
	}
	return unsafe.Pointer(&items[0])
}

func takeStrings(array *C.PD_OneDimArrayCstr) (texts []string) {
	if array == nil {
		return nil
	}
	defer C.PD_OneDimArrayCstrDestroy(array)
	for _, text := range unsafe.Slice(array.data, array.size) {
		texts = append(texts, C.GoString(text))
	}
	return texts
}
