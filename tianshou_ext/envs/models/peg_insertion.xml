<!-- A seven-joint arm holds a peg of 5 cm over a square hole of 6 cm, which is 10 cm deep. -->
<mujoco model="peg insertion">
  <compiler angle="radian"/>
  <!-- No gravity, as on an arm that compensates for it. -->
  <option timestep="0.01" gravity="0 0 0" integrator="implicitfast"/>
  <visual><headlight ambient="0.4 0.4 0.4"/></visual>
  <default>
    <joint armature="0.05" range="-2.5 2.5"/>
    <geom type="capsule" contype="0" conaffinity="0" friction="0.1" rgba="0.75 0.75 0.8 1"/>
    <motor ctrlrange="-1 1"/>
    <site size="0.005"/>
    <default class="table">
      <geom type="box" conaffinity="1" rgba="0.55 0.4 0.25 1"/>
    </default>
  </default>
  <worldbody>
    <light pos="0.5 -0.5 2" castshadow="false"/>
    <camera name="view" pos="1.15 -1.1 0.95" xyaxes="0.83 0.56 0 -0.26 0.38 0.89"/>
    <geom fromto="0 0 -0.1 0 0 0.45" size="0.07" rgba="0.3 0.3 0.35 1"/>
    <body name="upper_arm" pos="0 0 0.45">
      <joint name="shoulder_pan" axis="0 0 1" damping="8"/>
      <joint name="shoulder_lift" axis="0 1 0" damping="8" range="-1.4 1.4"/>
      <joint name="upper_arm_roll" axis="1 0 0" damping="2"/>
      <geom fromto="0 0 0 0.4 0 0" size="0.055" mass="5"/>
      <body name="forearm" pos="0.4 0 0">
        <joint name="elbow" axis="0 1 0" damping="3" range="0 2.5"/>
        <joint name="forearm_roll" axis="1 0 0" damping="0.5"/>
        <geom fromto="0 0 0 0.35 0 0" size="0.045" mass="2.5"/>
        <body name="hand" pos="0.35 0 0">
          <joint name="wrist_flex" axis="0 1 0" damping="0.5"/>
          <joint name="wrist_roll" axis="1 0 0" damping="0.5"/>
          <geom fromto="0 0 0 0.12 0 0" size="0.035" mass="0.7"/>
          <geom name="peg" type="cylinder" fromto="0.12 0 0.05 0.12 0 -0.2" size="0.025" mass="0.8"
                contype="1" rgba="0.9 0.3 0.2 1"/>
          <site name="tip" pos="0.12 0 -0.2"/>
          <site name="top" pos="0.12 0 0.05"/>
        </body>
      </body>
    </body>
    <body name="hole" mocap="true" pos="0.6 0 -0.1">
      <geom class="table" pos="0 0 -0.05" size="0.4 0.4 0.05"/>
      <geom class="table" pos="0.215 0 0.05" size="0.185 0.4 0.05"/>
      <geom class="table" pos="-0.215 0 0.05" size="0.185 0.4 0.05"/>
      <geom class="table" pos="0 0.215 0.05" size="0.03 0.185 0.05"/>
      <geom class="table" pos="0 -0.215 0.05" size="0.03 0.185 0.05"/>
      <site name="tip_target"/>
      <site name="top_target" pos="0 0 0.25" rgba="0 0 0 0"/>
    </body>
  </worldbody>
  <actuator>
    <motor joint="shoulder_pan" gear="15"/>
    <motor joint="shoulder_lift" gear="15"/>
    <motor joint="upper_arm_roll" gear="5"/>
    <motor joint="elbow" gear="8"/>
    <motor joint="forearm_roll" gear="2"/>
    <motor joint="wrist_flex" gear="2"/>
    <motor joint="wrist_roll" gear="2"/>
  </actuator>
  <sensor>
    <framepos objtype="site" objname="tip" reftype="site" refname="tip_target"/>
    <framepos objtype="site" objname="top" reftype="site" refname="top_target"/>
    <framelinvel objtype="site" objname="tip"/>
    <framelinvel objtype="site" objname="top"/>
  </sensor>
  <keyframe>
    <key qpos="0 -0.8 0 1.7 0 -0.9 0"/>
  </keyframe>
</mujoco>
