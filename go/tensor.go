package paddle

// #include <stdlib.h>
// #include <sculler/c_api.h>
import "C"

import (
	"fmt"
	"reflect"
	"runtime"
	"unsafe"
)

// Tensor is a handle to one of a predictor's inputs or outputs, and follows every run.
type Tensor struct {
	c   *C.PD_Tensor
	err error
}

func newTensor() *Tensor {
	t := &Tensor{}
	runtime.SetFinalizer(t, func(t *Tensor) { C.PD_TensorDestroy(t.c) })
	return t
}

// Err says why the handle could not be had, or is nil.
func (t *Tensor) Err() error { return t.err }

func (t *Tensor) call(calls func()) error {
	if t.err != nil {
		return t.err
	}
	return checked(t, calls)
}

func (t *Tensor) Name() (name string) {
	t.call(func() { name = C.GoString(C.PD_TensorGetName(t.c)) })
	return name
}

func (t *Tensor) Type() DataType {
	dtype := Unk
	t.call(func() { dtype = DataType(C.PD_TensorGetDataType(t.c)) })
	return dtype
}

// Shape is as the model declares it, with -1 for a free size, until there is a value.
func (t *Tensor) Shape() (shape []int32) {
	t.call(func() {
		if array := C.PD_TensorGetShape(t.c); array != nil {
			defer C.PD_OneDimArrayInt32Destroy(array)
			shape = append([]int32{}, unsafe.Slice((*int32)(array.data), array.size)...)
		}
	})
	return shape
}

// Reshape gives an input the shape that the next CopyFromCpu fills.
func (t *Tensor) Reshape(shape []int32) error {
	return t.call(func() { C.PD_TensorReshape(t.c, C.size_t(len(shape)), (*C.int32_t)(first(shape))) })
}

// CopyFromCpu fills an input from the start of a flat slice.
func (t *Tensor) CopyFromCpu(value any) error {
	data, dtype, count := elementsOf(value)
	return explain(t.call(func() { C.PD_TensorCopyFromCpu(t.c, data, dtype, count) }), value, dtype)
}

// CopyToCpu writes the elements to the start of a flat slice of their type.
func (t *Tensor) CopyToCpu(value any) error {
	data, dtype, count := elementsOf(value)
	return explain(t.call(func() { C.PD_TensorCopyToCpu(t.c, data, dtype, count) }), value, dtype)
}

// SetLod gives an input its sequence offsets, a list per level.
func (t *Tensor) SetLod(lod [][]uint) error {
	// What C reaches through a pointer may hold no pointer of Go's, so all of it is C's memory.
	levels := allocate[*C.PD_OneDimArraySize](len(lod))
	defer C.free(first(levels))
	arrays := allocate[C.PD_OneDimArraySize](len(lod))
	defer C.free(first(arrays))
	for i, level := range lod {
		offsets := allocate[uint](len(level))
		defer C.free(first(offsets))
		copy(offsets, level)
		arrays[i] = C.PD_OneDimArraySize{size: C.size_t(len(level)), data: (*C.size_t)(first(offsets))}
		levels[i] = &arrays[i]
	}
	table := C.PD_TwoDimArraySize{size: C.size_t(len(lod)), data: (**C.PD_OneDimArraySize)(first(levels))}
	return t.call(func() { C.PD_TensorSetLod(t.c, &table) })
}

func (t *Tensor) Lod() (lod [][]uint) {
	t.call(func() {
		if table := C.PD_TensorGetLod(t.c); table != nil {
			defer C.PD_TwoDimArraySizeDestroy(table)
			for _, level := range unsafe.Slice(table.data, table.size) {
				offsets := unsafe.Slice((*uint)(unsafe.Pointer(level.data)), level.size)
				lod = append(lod, append([]uint{}, offsets...))
			}
		}
	})
	return lod
}

var dataTypes = map[reflect.Kind]DataType{
	reflect.Float32: Float32,
	reflect.Int32:   Int32,
	reflect.Int64:   Int64,
	reflect.Uint8:   Uint8,
	reflect.Int8:    Int8,
	reflect.Bool:    Bool,
	reflect.Float64: Float64,
}

// elementsOf gives Unk for what is no slice of elements. C refuses that as it does any bad write.
func elementsOf(value any) (unsafe.Pointer, C.PD_DataType, C.size_t) {
	if slice := reflect.ValueOf(value); slice.Kind() == reflect.Slice {
		if dtype, ok := dataTypes[slice.Type().Elem().Kind()]; ok {
			return slice.UnsafePointer(), C.PD_DataType(dtype), C.size_t(slice.Len())
		}
	}
	return nil, C.PD_DATA_UNK, 0
}

func explain(err error, value any, dtype C.PD_DataType) error {
	if dtype != C.PD_DATA_UNK {
		return err
	}
	return fmt.Errorf("%T is no flat slice of float32, float64, int32, int64, int8, uint8 or bool: %w",
		value, err)
}

// allocate returns zeroed memory of C's, for C.free.
func allocate[T any](count int) []T {
	if count == 0 {
		return nil
	}
	var item T
	return unsafe.Slice((*T)(C.calloc(C.size_t(count), C.size_t(unsafe.Sizeof(item)))), count)
}
