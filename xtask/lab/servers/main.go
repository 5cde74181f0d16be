// Stands in for Pyroscope or Parca, with the libraries through which each takes its requests.
//
// Usage: servers pyroscope|parca LIMIT. It prints its URL, and then a line of JSON for each profile that it keeps.
// It is unavailable for its first two requests, and takes none of over LIMIT bytes.
package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"connectrpc.com/connect"
	"github.com/google/pprof/profile"
	googlev1 "github.com/grafana/pyroscope/api/gen/proto/go/google/v1"
	pushv1 "github.com/grafana/pyroscope/api/gen/proto/go/push/v1"
	"github.com/grafana/pyroscope/api/gen/proto/go/push/v1/pushv1connect"
	"github.com/improbable-eng/grpc-web/go/grpcweb"
	"github.com/prometheus/common/model"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
)

var requests atomic.Int64

func isStarting() bool { return requests.Add(1) <= 2 }

func main() {
	limit := must(strconv.Atoi(os.Args[2]))
	handler := map[string]func(int) http.Handler{"pyroscope": pyroscope, "parca": parca}[os.Args[1]](limit)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Printf("http://%s\n", listener.Addr())
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength > int64(limit) {
			fmt.Println(`{"type": "too large"}`)
		}
		handler.ServeHTTP(w, r)
	})))
}

// A request that a server would refuse ends this one.
func check(isGood bool, complaint ...any) {
	if !isGood {
		log.Fatalln(complaint...)
	}
}

func must[T any](value T, err error) T {
	check(err == nil, err)
	return value
}

func pyroscope(limit int) http.Handler {
	_, handler := pushv1connect.NewPusherServiceHandler(pusher{}, connect.WithReadMaxBytes(limit))
	return handler
}

type pusher struct{}

func (pusher) Push(_ context.Context, request *connect.Request[pushv1.PushRequest]) (*connect.Response[pushv1.PushResponse], error) {
	if isStarting() {
		return nil, connect.NewError(connect.CodeUnavailable, errors.New("still starting"))
	}
	for _, series := range request.Msg.Series {
		var labels [][2]string
		for _, label := range series.Labels {
			labels = append(labels, [2]string{label.Name, label.Value})
		}
		for _, sample := range series.Samples {
			unpacked := must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(sample.RawProfile)))))
			var decoded googlev1.Profile
			err := decoded.UnmarshalVT(unpacked)
			check(err == nil, err)
			keep(labels, must(decoded.MarshalVT()))
		}
	}
	return connect.NewResponse(&pushv1.PushResponse{}), nil
}

func parca(limit int) http.Handler {
	server := grpc.NewServer(grpc.MaxRecvMsgSize(limit))
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: "parca.profilestore.v1alpha1.ProfileStoreService",
		Methods:     []grpc.MethodDesc{{MethodName: "WriteRaw", Handler: writeRaw}},
	}, nil)
	return grpcweb.WrapServer(server, grpcweb.WithAllowNonRootResource(true))
}

// The numbers of the fields are those in Parca's profilestore.proto.
func writeRaw(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
	var request emptypb.Empty
	if err := decode(&request); err != nil {
		return nil, err
	}
	if isStarting() {
		return nil, status.Error(codes.Unavailable, "still starting")
	}
	for _, series := range fields(request.ProtoReflect().GetUnknown(), 2) {
		var labels [][2]string
		for _, label := range fields(fields(series, 1)[0], 1) {
			labels = append(labels, [2]string{string(fields(label, 1)[0]), string(fields(label, 2)[0])})
		}
		for _, sample := range fields(series, 2) {
			keep(labels, fields(sample, 1)[0])
		}
	}
	return &emptypb.Empty{}, nil
}

// The values in `message` of the field `wanted`, which holds messages, strings or bytes.
func fields(message []byte, wanted protowire.Number) (values [][]byte) {
	for len(message) > 0 {
		number, _, length := protowire.ConsumeField(message)
		check(length > 0, "a message is damaged")
		if number == wanted {
			value, _ := protowire.ConsumeBytes(message[protowire.SizeTag(number):])
			values = append(values, value)
		}
		message = message[length:]
	}
	return values
}

// Prints a profile for each type of sample in `pprof`, under the name by which both servers are queried.
func keep(pairs [][2]string, pprof []byte) {
	labels := map[string]string{}
	for _, pair := range pairs {
		check(model.LegacyValidation.IsValidLabelName(pair[0]) && labels[pair[0]] == "", "a bad label:", pair)
		labels[pair[0]] = pair[1]
	}
	p := must(profile.ParseData(pprof))
	for index, kind := range p.SampleType {
		name := strings.Join([]string{labels["__name__"], kind.Type, kind.Unit, p.PeriodType.Type, p.PeriodType.Unit}, ":")
		check(model.LegacyValidation.IsValidMetricName(name), "a bad type:", name)
		var folded strings.Builder
		for _, sample := range p.Sample {
			var frames []string
			for _, location := range sample.Location {
				for _, line := range location.Line {
					frames = append(frames, line.Function.Name)
				}
			}
			slices.Reverse(frames)
			fmt.Fprintln(&folded, strings.Join(frames, ";"), sample.Value[index])
		}
		kept := map[string]any{"type": name, "labels": labels, "milliseconds": p.TimeNanos / 1e6, "folded": folded.String()}
		fmt.Printf("%s\n", must(json.Marshal(kept)))
	}
}
