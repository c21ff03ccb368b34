package paddle

// #include <sculler/c_api.h>
import "C"

import (
	"errors"
	"runtime"
)

// Predictor runs a model. Give each goroutine a Clone.
type Predictor struct {
	c   *C.PD_Predictor
	err error
}

// NewPredictor loads the config's model. The config stays usable.
func NewPredictor(config *Config) *Predictor {
	if config == nil {
		return &Predictor{err: errors.New("NewPredictor: the config is nil")}
	}
	p := newPredictor(config.err)
	p.err = p.call(func() { p.c = C.PD_PredictorCreate(C.PD_ConfigClone(config.c)) })
	runtime.KeepAlive(config)
	return p
}

func newPredictor(err error) *Predictor {
	p := &Predictor{err: err}
	runtime.SetFinalizer(p, func(p *Predictor) { C.PD_PredictorDestroy(p.c) })
	return p
}

// Err says why the predictor could not be made, or is nil.
func (p *Predictor) Err() error { return p.err }

func (p *Predictor) call(calls func()) error {
	if p.err != nil {
		return p.err
	}
	return checked(p, calls)
}

// Clone shares the weights and the compiled code, and has handles of its own.
func (p *Predictor) Clone() *Predictor {
	clone := newPredictor(nil)
	clone.err = p.call(func() { clone.c = C.PD_PredictorClone(p.c) })
	return clone
}

func (p *Predictor) GetInputNum() uint  { return uint(len(p.GetInputNames())) }
func (p *Predictor) GetOutputNum() uint { return uint(len(p.GetOutputNames())) }

func (p *Predictor) GetInputNames() (names []string) {
	p.call(func() { names = takeStrings(C.PD_PredictorGetInputNames(p.c)) })
	return names
}

func (p *Predictor) GetOutputNames() (names []string) {
	p.call(func() { names = takeStrings(C.PD_PredictorGetOutputNames(p.c)) })
	return names
}

func (p *Predictor) GetInputHandle(name string) *Tensor {
	t := newTensor()
	t.err = p.call(func() { t.c = C.PD_PredictorGetInputHandle(p.c, cString(name)) })
	return t
}

func (p *Predictor) GetOutputHandle(name string) *Tensor {
	t := newTensor()
	t.err = p.call(func() { t.c = C.PD_PredictorGetOutputHandle(p.c, cString(name)) })
	return t
}

// Run goes from the input handles to the output handles.
func (p *Predictor) Run() error { return p.call(func() { C.PD_PredictorRun(p.c) }) }

// ClearIntermediateTensor has nothing to do, since a run keeps none.
func (p *Predictor) ClearIntermediateTensor() {}

// TryShrinkMemory returns cached memory to the system.
func (p *Predictor) TryShrinkMemory() { p.call(func() { C.PD_PredictorTryShrinkMemory(p.c) }) }
